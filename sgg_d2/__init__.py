"""Scene graph generation on detectron2.

Public names load on first use, so that scoring and checking files needs neither torch nor
detectron2.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import InputError, require_detectron2

if TYPE_CHECKING:
    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.modeling import add_sgg_config
    from sgg_d2.structures import SceneGraph

__all__ = ["InputError", "SceneGraph", "SceneGraphPredictor", "add_sgg_config"]

_HOMES = {
    "SceneGraph": "sgg_d2.structures",
    "SceneGraphPredictor": "sgg_d2.engine.predictor",
    # Through `modeling`, so that whoever adds our keys also has our models registered.
    "add_sgg_config": "sgg_d2.modeling",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        require_detectron2()
        return getattr(import_module(_HOMES[name]), name)
    if name in ("evaluation", "visualizer"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
