"""Read configs and overrides, refusing what would otherwise pass in silence or run code."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import yaml
from detectron2.config import CfgNode, get_cfg

from sgg_d2.config import add_sgg_config
from sgg_d2.errors import InputError, unknown_name


class _ConfigFile(CfgNode):
    @classmethod
    def _open_cfg(cls, filename: str) -> IO[bytes]:
        return Path(filename).open("rb")  # YAML then decodes it, whatever the locale


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_sgg_config(cfg)
    return cfg


def shipped_configs() -> dict[str, Path]:
    """Return the package's configs by name, such as "small/penet"."""
    package = Path(__file__).parent
    root = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    paths = sorted(root.glob("*/*.yaml"))
    return {f"{p.parent.name}/{p.stem}": p for p in paths if not p.stem.startswith("base")}


def load_config(name_or_file: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a shipped or own config, with `KEY VALUE` overrides applied."""
    path, shipped = Path(name_or_file), shipped_configs()
    if not path.is_file():
        if str(name_or_file) not in shipped:
            raise unknown_name("config file or name", str(name_or_file), shipped)
        path = shipped[str(name_or_file)]
    cfg = default_config()
    try:
        merge_settings(cfg, _ConfigFile.load_yaml_with_base(str(path), allow_unsafe=False))
    except (
        yaml.YAMLError,
        OSError,
        ValueError,
        TypeError,
        AssertionError,
        RecursionError,
    ) as error:
        raise InputError(f"{path}: not a usable config: {error}") from None

    if len(overrides) % 2:
        raise InputError(f"overrides are KEY VALUE pairs, but {overrides[-1]!r} has no partner.")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        for part in reversed(key.split(".")):
            value = {part: value}
        merge_settings(cfg, value)
    return cfg


def merge_settings(node: CfgNode, settings: dict[str, Any], prefix: str = "") -> None:
    """Merge nested settings. Unlike yacs, name the valid keys and accept 1 for 1.0."""
    if not isinstance(settings, dict):
        raise InputError(f"{prefix or 'the file'} holds keys, and can't be {settings!r}.")
    for key, value in settings.items():
        name = f"{prefix}.{key}".lstrip(".")
        if key not in node:
            raise unknown_name(f"key under {prefix or 'the config'}:", key, node)
        default = node[key]
        if isinstance(default, CfgNode):
            merge_settings(default, value, name)
            continue
        if not isinstance(default, str):
            value = CfgNode._decode_cfg_value(value)
            if isinstance(default, float) and type(value) is int:
                value = float(value)
            elif isinstance(default, bool) and value in ("true", "false"):
                value = value == "true"
            elif isinstance(default, list | tuple) and isinstance(value, list | tuple):
                value = type(default)(value)
        if default is not None and type(value) is not type(default):
            raise InputError(f"{name} takes a value like {default!r}, not {value!r}.")
        node[key] = value
