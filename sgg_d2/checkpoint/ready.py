"""The ready model: the relation model in this package, and the public detector that feeds it."""

from os import PathLike
from pathlib import Path

READY = "ready"
BUNDLE = Path(__file__).parent.parent / READY
DETECTOR = "facebook/detr-resnet-50"


def find_bundle(name: str | PathLike | None) -> Path:
    """Return the folder that `name` is or, for None and "ready", the ready model's."""
    if name is None or (str(name) == READY and not Path(name).exists()):
        return BUNDLE
    return Path(name)
