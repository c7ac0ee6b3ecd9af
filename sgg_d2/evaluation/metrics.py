"""The Visual Genome metrics, as running sums that score each image as it arrives."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.matching import IOU_THRESHOLD, Prediction, first_hits, match_objects
from sgg_d2.formats.triplets import read_triplets
from sgg_d2.labels import TASKS, ImageLabels, Vocabulary
from sgg_d2.statistics import HEAD_FRACTION, TrainingStatistics

KS = (20, 50, 100)


class SceneGraphMetrics:
    """Call :meth:`add` once per image, :meth:`merge` across processes, then :meth:`report`."""

    def __init__(
        self,
        task: str,
        vocabulary: Vocabulary,
        *,
        statistics: TrainingStatistics | None = None,
        listed_predicates: Collection[str] | None = None,
        head_fraction: float = HEAD_FRACTION,
        zero_shot_file: Path | None = None,
    ):
        """
        Args:
            statistics: the training set's, for zero-shot, head and tail recall.
            listed_predicates: what mean recall averages over, if not the whole vocabulary.
            zero_shot_file: lists the zero-shot triplets, instead of their being derived.
        """
        if task not in TASKS:
            raise unknown_name("task", task, TASKS)
        self.task, self.vocabulary = task, vocabulary
        self.listed = np.isin(
            vocabulary.predicates, list(listed_predicates or vocabulary.predicates)
        )
        self.listed[0] = False
        # Zero-shot triplets are either those in a set, or those outside it.
        self.zero_shot: dict[str, Any] | None = None
        self.triplets: set[tuple[int, ...]] = set()
        self.in_set = zero_shot_file is not None
        if zero_shot_file is not None:
            self.triplets.update(read_triplets(zero_shot_file, vocabulary))
            source = f"triplets listed in {zero_shot_file.name}"
            self.zero_shot = {"source": source, "listed_triplets": len(self.triplets)}
        elif statistics is not None:
            self.triplets.update(map(tuple, statistics.triplets.tolist()))
            source = "triplets absent from the training split"
            self.zero_shot = {"source": source, "seen_triplets": len(self.triplets)}
        self.is_tail = None if statistics is None else statistics.predicates.is_tail(head_fraction)
        self.training_counts = None if statistics is None else statistics.predicates.by_name()
        # Each metric is a ratio of sums, with one column per K; mean recall has a row a predicate.
        self.totals: dict[str, Any] = defaultdict(int)
        self.counts: dict[str, Any] = defaultdict(int)
        self.relation_nms: set[str] = set()
        self.missing: list[str] = []
        self.detection = DetectionAP(len(vocabulary.objects))

    def add(self, prediction: Prediction, truth: ImageLabels) -> None:
        """Score one image. In PredCls and SGCls its objects are the annotated ones, in order."""
        self.counts["images"] += 1
        if self.task != "predcls":
            self.detection.add(prediction, truth)
        elif len(prediction.boxes):
            scores = np.ones(len(truth.boxes))
            prediction = replace(
                prediction, boxes=truth.boxes, classes=truth.classes, scores=scores
            )
        if len(prediction.relations):
            self.relation_nms.add(prediction.relation_nms)
            self.counts["without scores"] += prediction.predicate_scores is None
        self._score(prediction, truth)

    def add_missing(self, truth: ImageLabels) -> None:
        """Count an image that has no graph as one that recalls nothing."""
        self.add(Prediction.empty(), truth)
        self.missing.append(truth.file_name)

    def _score(self, prediction: Prediction, truth: ImageLabels) -> None:
        if len(truth.relations) == 0:
            return

        matches = match_objects(prediction, truth)

        def recalled(candidates: np.ndarray) -> np.ndarray:
            return first_hits(candidates[: max(KS)], truth, matches)[:, None] < KS  # (G, K)

        predicates = truth.relations[:, 2] == np.arange(len(self.listed))[:, None]  # (R, G)
        sizes = predicates.sum(axis=1, keepdims=True)
        unseen = [(tuple(t) in self.triplets) == self.in_set for t in truth.triplets.tolist()]
        self.counts["unseen"] += sum(unseen)
        for (recall, mean_recall, zero_shot), candidates in (
            (("R", "mR", "zR"), prediction.relations),
            (("ngR", "ng-mR", "ng-zR"), prediction.offers(max(KS))[0]),
        ):
            hits = recalled(candidates)
            self._sum(recall, hits.mean(axis=0), 1)
            self._sum(mean_recall, predicates @ hits.astype(float) / sizes.clip(min=1), sizes > 0)
            if any(unseen):
                self._sum(zero_shot, hits[unseen].mean(axis=0), 1)

        if self.task != "sgdet":
            annotated = np.zeros((len(truth.boxes),) * 2, bool)
            annotated[truth.relations[:, 0], truth.relations[:, 1]] = True
            rows = prediction.relations
            hits = recalled(rows[annotated[rows[:, 0], rows[:, 1]]])
            self._sum("A", hits.sum(axis=0), len(hits))

    def _sum(self, name: str, total: np.ndarray, count: np.ndarray | int) -> None:
        self.totals[name] += total
        self.counts[name] += count

    def merge(self, other: "SceneGraphMetrics") -> None:
        for own, theirs in ((self.totals, other.totals), (self.counts, other.counts)):
            for name, value in theirs.items():
                own[name] += value
        self.relation_nms |= other.relation_nms
        self.missing += other.missing
        self.detection.merge(other.detection)

    def report(self, split: str | None = None) -> dict[str, Any]:
        """Return the percentages and their `protocol`. None means "not applicable"."""
        means = {k: 100 * total / np.maximum(self.counts[k], 1) for k, total in self.totals.items()}
        per_predicate = means.get("mR")
        groups = {"mR": ("mR", self.listed), "ng-mR": ("ng-mR", self.listed)}
        if self.is_tail is not None:
            groups["HR"] = "mR", self.listed & ~self.is_tail
            groups["TR"] = "mR", self.listed & self.is_tail
        if per_predicate is not None:
            means |= {
                k: means[of][rows].mean(axis=0) for k, (of, rows) in groups.items() if rows.any()
            }
            means["R"] = self._recall(means)
            total = means["R"] + means["mR"]
            means |= {"F": 2 * means["R"] * means["mR"] / total.clip(min=1e-12), "MR": total / 2}

        report: dict[str, Any] = {
            f"{name}@{k}": float(means[name][column]) if name in means else None
            for name in self._metric_names()
            for column, k in enumerate(KS)
        }
        if self.task != "predcls":  # a precision would gain from a missing image's false alarms
            report["AP50"] = None if self.missing else self.detection.compute()
        if per_predicate is not None:
            report[f"per_predicate_R@{KS[-1]}"] = {
                self.vocabulary.predicates[index]: float(per_predicate[index, -1])
                for index in np.flatnonzero(self.listed)
            }
        return report | {"protocol": self._protocol(split)}

    def _recall(self, means: dict[str, np.ndarray]) -> np.ndarray:
        return means["R"]

    def _metric_names(self) -> list[str]:
        names = ["R", "mR", "F", "MR", "ngR", "ng-mR"]
        names += ["zR", "ng-zR"] if self.zero_shot else []
        names += ["HR", "TR"] if self.is_tail is not None else []
        names += ["A"] if self.task != "sgdet" else []
        return [n for n in names if not (n.startswith("ng") and self.counts["without scores"])]

    def _protocol(self, split: str | None) -> dict[str, Any]:
        protocol = {
            "name": "vg",
            "task": self.task,
            "split": split,
            "images": self.counts["images"],
            "images_with_relations": self.counts["R"],
            "graph_constraint": "one predicate per ordered pair, except in ng metrics",
            "averaging": f"per image; mR then over all {self.listed.sum()} listed predicates",
            "iou": IOU_THRESHOLD,
            "relation_nms": " and ".join(sorted(self.relation_nms)) or "none",
            "images_without_prediction": sorted(self.missing),
        }
        if self.is_tail is not None:
            head = np.flatnonzero(self.listed & ~self.is_tail)
            protocol["head_predicates"] = [self.vocabulary.predicates[index] for index in head]
            protocol["training_counts"] = self.training_counts
        if self.zero_shot:
            protocol["zero_shot"] = self.zero_shot | {"unseen_relations": self.counts["unseen"]}
        return protocol
