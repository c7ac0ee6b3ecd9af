"""Match one image's ranked candidates to its ground truth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sgg_d2.labels import ImageLabels, box_iou

IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class Prediction:
    """One image's predicted graph.

    Attributes:
        boxes: (N, 4) corners.
        classes: (N,)
        scores: (N,)
        relations: (P, 3) subject, object and predicate; best first, one row per ordered pair.
        predicate_scores: (P, R) distributions, background first, if they are known.
    """

    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    relations: np.ndarray
    predicate_scores: np.ndarray | None = None
    relation_nms: str = "none"

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty((0, 4)), np.empty(0, int), np.empty(0), np.empty((0, 3), int))

    def offers(self, limit: int, per_pair: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the best rows and their scores, if each pair offers `per_pair` predicates."""
        if self.predicate_scores is None:
            return self.relations[:0], np.empty(0)
        probs = self.predicate_scores[:, 1:]
        pair_scores = self.scores[self.relations[:, 0]] * self.scores[self.relations[:, 1]]
        # The best rows all belong to the best `limit` pairs, so only those are expanded.
        pairs = self._contenders(pair_scores, limit)
        pairs = pairs[_top(pair_scores[pairs] * probs[pairs].max(axis=1), limit)]
        scores = pair_scores[pairs, None] * probs[pairs]
        if per_pair is not None:
            np.put_along_axis(scores, np.argsort(-scores, kind="stable")[:, per_pair:], 0, axis=1)
        rows, columns = np.divmod(_top(scores.ravel(), limit), probs.shape[1])
        return np.column_stack([self.relations[pairs[rows], :2], columns + 1]), scores[
            rows, columns
        ]

    def _contenders(self, pair_scores: np.ndarray, limit: int) -> np.ndarray:
        """Return the pairs that may be among the best `limit`, without every row's maximum.

        The rows that the pairs chose give a floor, and comparing with it is far quicker.
        """
        probs, everyone = self.predicate_scores, np.arange(len(pair_scores))
        if probs is None or len(everyone) <= limit:
            return everyone
        floor = np.partition(pair_scores * probs[everyone, self.relations[:, 2]], -limit)[-limit]
        needed = 0.999 * floor / pair_scores.clip(min=1e-30)  # less a margin for rounding
        reaches = probs >= needed.clip(max=1e30).astype(probs.dtype)[:, None]
        reaches[:, 0] = False
        return np.unique(np.flatnonzero(reaches) // probs.shape[1]) if floor > 1e-30 else everyone


def _top(scores: np.ndarray, limit: int) -> np.ndarray:
    """Return the indices of the highest scores, in order, the earlier of equals first."""
    floor = np.partition(scores, -limit)[-limit] if len(scores) > limit else -np.inf
    indices = np.flatnonzero(scores >= floor)
    return indices[np.argsort(-scores[indices], kind="stable")[:limit]]


def ranked_rows(pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return indices into (P, 2) pairs, best first. The graph constraint: each pair's best only."""
    order = np.argsort(-scores, kind="stable")
    keys = pairs[order] @ [pairs.max(initial=0) + 1, 1]
    return order[np.sort(np.unique(keys, return_index=True)[1])]


def match_objects(prediction: Prediction, truth: ImageLabels) -> np.ndarray:
    """Return (N, M) flags: which predicted object can stand for which annotated one."""
    same_class = prediction.classes[:, None] == truth.classes
    return same_class & (box_iou(prediction.boxes, truth.boxes) >= IOU_THRESHOLD)


def first_hits(candidates: np.ndarray, truth: ImageLabels, matches: np.ndarray) -> np.ndarray:
    """Return, for each of G true relations, the rank of the first candidate to hit it, or inf."""
    subjects, objects, predicates = truth.relations.T
    hits = matches[candidates[:, 0]][:, subjects] & matches[candidates[:, 1]][:, objects]
    hits &= candidates[:, 2:] == predicates
    return np.where(hits, np.arange(len(hits))[:, None], np.inf).min(axis=0, initial=np.inf)
