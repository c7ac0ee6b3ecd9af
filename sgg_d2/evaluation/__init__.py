"""Scene graph metrics. Only the evaluators need detectron2."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import require_detectron2
from sgg_d2.evaluation.files import evaluate_files
from sgg_d2.evaluation.matching import Prediction
from sgg_d2.evaluation.metrics import SceneGraphMetrics
from sgg_d2.evaluation.report import format_report, save_report

if TYPE_CHECKING:
    from sgg_d2.evaluation.evaluator import EVALUATORS, SceneGraphEvaluator

__all__ = [
    "EVALUATORS",
    "Prediction",
    "SceneGraphEvaluator",
    "SceneGraphMetrics",
    "evaluate_files",
    "format_report",
    "save_report",
]


def __getattr__(name: str) -> Any:
    if name in ("EVALUATORS", "SceneGraphEvaluator"):
        require_detectron2()
        return getattr(import_module(f"{__name__}.evaluator"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
