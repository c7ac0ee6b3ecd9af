"""Choose where results go without overwriting earlier ones."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path

from sgg_d2.errors import InputError


def refuse_existing(paths: Iterable[Path], remedy: str) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists, and is left as it is. {remedy}")


def unused_path(path: Path) -> Path:
    """Return `path`, or if that is taken, the first free one of path-2, path-3 and so on."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in count(2))
    return next(p for p in numbered if not p.exists()) if path.exists() else path
