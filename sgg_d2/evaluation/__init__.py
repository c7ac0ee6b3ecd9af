"""Scene graph metrics. Only :class:`SceneGraphEvaluator` needs detectron2."""

from typing import TYPE_CHECKING, Any

from sgg_d2.errors import require_detectron2
from sgg_d2.evaluation.files import evaluate_files
from sgg_d2.evaluation.matching import Prediction
from sgg_d2.evaluation.metrics import SceneGraphMetrics
from sgg_d2.evaluation.report import format_report, save_report

if TYPE_CHECKING:
    from sgg_d2.evaluation.evaluator import SceneGraphEvaluator

__all__ = [
    "Prediction",
    "SceneGraphEvaluator",
    "SceneGraphMetrics",
    "evaluate_files",
    "format_report",
    "save_report",
]


def __getattr__(name: str) -> Any:
    if name == "SceneGraphEvaluator":
        require_detectron2()
        from sgg_d2.evaluation.evaluator import SceneGraphEvaluator

        return SceneGraphEvaluator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
