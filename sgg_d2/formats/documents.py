"""JSON and YAML files that are read whole, within limits, and never as code."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from sgg_d2.errors import InputError
from sgg_d2.limits import MAX_CONFIG_SIZE, MAX_JSON_BYTES


def _read_bytes(path: Path, limit: int) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path}: it has {size:,} bytes, and the limit is {limit:,}. Split it.")
    return path.read_bytes()


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    content = [_read_bytes(path, MAX_JSON_BYTES)]  # popped, so that it is freed once decoded
    try:
        return json.loads(content.pop(), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        cause = f"not UTF-8: {error.reason}" if isinstance(error, UnicodeDecodeError) else error
        raise InputError(
            f"{path}: not valid JSON ({cause}). Save, export or copy it again."
        ) from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a file's keys and plain values."""
    text = _read_bytes(path, MAX_CONFIG_SIZE)
    try:
        content = yaml.safe_load(text)
    except Exception as error:  # besides its own kinds, those of int(), date() and so on
        raise InputError(f"{path}: not plain YAML ({error}). Correct or copy it again.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: a config holds `KEY: value` lines, and this has none.")
    values: list[Any] = [content]
    for value in values:  # a few aliases can stand for billions
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_CONFIG_SIZE:
            raise InputError(f"{path}: it has over {MAX_CONFIG_SIZE:,} values. Remove its aliases.")
    return content
