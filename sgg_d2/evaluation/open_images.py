"""The Open Images metrics, as PySGG computes them."""

from typing import Any

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.evaluation.matching import IOU_THRESHOLD, Prediction, first_hits, match_objects
from sgg_d2.evaluation.metrics import KS, SceneGraphMetrics
from sgg_d2.labels import ImageLabels, box_iou

PREDICATES_PER_PAIR = 2
LEAST_SCORE = 1e-5


def _enclosing(boxes: np.ndarray, relations: np.ndarray) -> np.ndarray:
    ends = boxes[relations[:, :2]]
    return np.hstack([ends[:, :, :2].min(axis=1), ends[:, :, 2:].max(axis=1)])


def _claim(overlaps: np.ndarray) -> np.ndarray:
    """Flag the ranked candidates that are first to claim their best true row. None tries twice."""
    correct = np.zeros(len(overlaps))
    hits = np.flatnonzero(overlaps.max(axis=1, initial=0) > IOU_THRESHOLD)
    if len(hits):
        correct[hits[np.unique(overlaps[hits].argmax(axis=1), return_index=True)[1]]] = 1
    return correct


class OpenImagesMetrics(SceneGraphMetrics):
    """Recall is pooled over relations, with two predicates a pair. Mean recall stays as it is."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        # By image: (K, 4) predicate, score, and correctness as a relation and as a phrase.
        self.rows: dict[str, np.ndarray] = {}

    def _score(self, prediction: Prediction, truth: ImageLabels) -> None:
        super()._score(prediction, truth)
        if len(prediction.relations) and prediction.predicate_scores is None:
            raise InputError(
                "the Open Images metrics need predicate_scores. Predict with --scores."
            )
        candidates, scores = prediction.offers(max(KS), PREDICATES_PER_PAIR)
        candidates, scores = candidates[scores > LEAST_SCORE], scores[scores > LEAST_SCORE]
        ranks = first_hits(candidates, truth, match_objects(prediction, truth))
        self._sum("pooled", (ranks[:, None] < KS).sum(axis=0), len(ranks))

        triplets = np.column_stack([prediction.classes[candidates[:, :2]], candidates[:, 2]])
        agree = (triplets[:, None] == truth.triplets).all(axis=2)
        iou = box_iou(prediction.boxes, truth.boxes)
        ends = [iou[candidates[:, role]][:, truth.relations[:, role]] for role in (0, 1)]
        phrases = box_iou(
            _enclosing(prediction.boxes, candidates), _enclosing(truth.boxes, truth.relations)
        )
        correct = [_claim(agree * overlaps) for overlaps in (np.minimum(*ends), phrases)]
        self.rows[str(truth.image_id)] = np.column_stack([candidates[:, 2], scores, *correct])

    def merge(self, other: Any) -> None:
        super().merge(other)
        self.rows |= other.rows

    def _recall(self, means: dict[str, np.ndarray]) -> np.ndarray:
        return means["pooled"]

    def _metric_names(self) -> list[str]:
        return ["R", "mR", "F", "MR"]

    def report(self, split: str | None = None) -> dict[str, Any]:
        report = super().report(split)
        protocol = report.pop("protocol")
        protocol.pop("zero_shot", None)
        protocol |= {
            "name": "openimages",
            "graph_constraint": "two predicates per ordered pair; one in mR",
            "averaging": "R is pooled over relations; APs are weighted by their predicates' counts",
        }
        report |= dict.fromkeys(["wmAP_rel", "wmAP_phr", "score_wtd"])
        if report["R@50"] is not None and not self.missing:
            relation, phrase = self._weighted_aps().tolist()
            score = 0.2 * report["R@50"] + 0.4 * relation + 0.4 * phrase
            report |= {"wmAP_rel": relation, "wmAP_phr": phrase, "score_wtd": score}
        return report | {"protocol": protocol}

    def _weighted_aps(self) -> np.ndarray:
        """Weighting by counts cancels each AP's own divisor, which leaves one sum of precisions."""
        rows = np.concatenate([self.rows[key] for key in sorted(self.rows)])
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        total = np.zeros(2)
        for correct in np.split(rows[:, 2:], np.flatnonzero(np.diff(rows[:, 0])) + 1):
            precision = correct.cumsum(axis=0) / np.arange(1, len(correct) + 1)[:, None]
            total += (correct * np.maximum.accumulate(precision[::-1])[::-1]).sum(axis=0)
        return 100 * total / self.counts["pooled"]


PROTOCOLS = {"vg": SceneGraphMetrics, "openimages": OpenImagesMetrics}
