"""Scene graph generation on detectron2.

Public names load on first use, so that scoring and checking files needs neither torch nor
detectron2.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import InputError, require_detectron2

if TYPE_CHECKING:
    from sgg_d2.config import add_sgg_config
    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.structures import SceneGraph

__all__ = ["InputError", "SceneGraph", "SceneGraphPredictor", "add_sgg_config"]

# torch reads this at its first allocation. Large tensors then take huge pages, without which a
# CPU spends much of a pass on page faults.
if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

_HOMES = {
    "SceneGraph": "sgg_d2.structures",
    "SceneGraphPredictor": "sgg_d2.engine.predictor",
    "add_sgg_config": "sgg_d2.config",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        require_detectron2()
        for package in ("data", "modeling"):  # which register our datasets and models
            import_module(f"{__name__}.{package}")
        return getattr(import_module(_HOMES[name]), name)
    if name in ("evaluation", "visualizer"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
