"""Score a model at every setting of its balance, from one pass of the network."""

from collections.abc import Callable, Iterable
from typing import Any

from sgg_d2.evaluation import SceneGraphMetrics
from sgg_d2.evaluation.evaluator import to_prediction
from sgg_d2.labels import ImageLabels
from sgg_d2.modeling.debias import Balance
from sgg_d2.modeling.inference import rank_relations
from sgg_d2.structures import SceneGraph

AMOUNTS = tuple(step / 10 for step in range(13))


class BalanceCurve:
    def __init__(
        self,
        balance: Balance,
        new_metrics: Callable[[], SceneGraphMetrics],
        amounts: Iterable[float] = AMOUNTS,
    ):
        self.balance = balance
        self.metrics = {amount: new_metrics() for amount in sorted({*amounts, balance.amount})}

    def add(self, graph: SceneGraph, truth: ImageLabels) -> None:
        """`graph` holds every pair that the model scored, at the model's own balance."""
        for amount, metrics in self.metrics.items():
            probs = self.balance(graph.predicate_scores, amount - self.balance.amount)
            ranked = rank_relations(graph.instances, graph.pairs, probs, graph.relation_nms)
            metrics.add(to_prediction(ranked), truth)

    def rows(self) -> list[dict[str, Any]]:
        reports = {amount: metrics.report() for amount, metrics in self.metrics.items()}
        return [
            {"balance": amount} | {k: v for k, v in report.items() if isinstance(v, float)}
            for amount, report in reports.items()
        ]
