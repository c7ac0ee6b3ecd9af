"""Judge an image's best predictions against its ground truth (HP appendix, Fig. 7)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from sgg_d2.evaluation.matching import Prediction, first_hits, match_objects
from sgg_d2.labels import ImageLabels

T = TypeVar("T")


class Verdict(Enum):
    HEAD = "correct, head predicate"
    TAIL = "correct, tail predicate"
    WRONG = "wrong predicate"
    MISSED = "annotated, not predicted"
    PLAUSIBLE = "plausible, predicted"
    PLAUSIBLE_MISSED = "plausible, not predicted"


@dataclass(frozen=True)
class Edge:
    """An annotated or plausible relation, and what the model made of it.

    Attributes:
        subject, object: indices of annotated objects.
        rank: that of the prediction behind the verdict, from 0; inf if there is none.
        mistaken_for: the predicate that was predicted instead, if the verdict is WRONG.
    """

    subject: int
    object: int
    predicate: int
    verdict: Verdict
    rank: float
    mistaken_for: int | None = None


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        edges: one per distinct relation, best rank first.
        recall: the image's term of R@K, in percent; None if it has no annotated relation.
        unjudged: how many of the K predictions join no annotated or plausible pair.
        lost: the annotated objects that no predicted one stands for, each with the class that
            SGCls gave it, or None in SGDet.
    """

    truth: ImageLabels
    top_k: int
    edges: list[Edge]
    recall: float | None
    unjudged: int
    lost: dict[int, int | None]

    def sample(self, limit: int) -> list[Edge]:
        """Take edges from each verdict in turn, so that a limit hides no kind of mistake."""
        groups = ([edge for edge in self.edges if edge.verdict is verdict] for verdict in Verdict)
        return in_turn(groups)[:limit]


def in_turn(groups: Iterable[Iterable[T]]) -> list[T]:
    """Return the first item of each group, then the second of each, and so on."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def compare(
    prediction: Prediction,
    truth: ImageLabels,
    task: str,
    is_tail: np.ndarray,
    *,
    top_k: int = 50,
    plausible: Sequence[tuple[int, int, int]] = (),
) -> Comparison:
    """
    Args:
        prediction: in PredCls and SGCls its objects are the annotated ones, in order.
        is_tail: (R,) flags, by predicate.
        plausible: rows like those of `truth.relations`. They never count towards recall.
    """
    if task == "predcls":
        prediction = replace(prediction, boxes=truth.boxes, classes=truth.classes)
    matches, candidates = match_objects(prediction, truth), prediction.relations[:top_k]

    def hits(rows: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Return (K, G) flags: which candidate row recalls which relation."""
        target = replace(truth, relations=relations)
        ranks = [first_hits(row[None], target, matches) for row in rows]
        return np.isfinite(ranks).reshape(len(rows), len(relations))

    annotated = dict.fromkeys(map(tuple, truth.relations.tolist()))
    relations = np.array(list(annotated | dict.fromkeys(plausible)), int).reshape(-1, 3)
    correct = hits(candidates, relations)
    on_pair = hits(candidates * [1, 1, 0], relations * [1, 1, 0])
    # A pair may have several predicates. Naming one of them misses the others, but is not wrong.
    wrong = on_pair & ~correct.any(axis=1, keepdims=True)

    edges = []
    for index, (subject, object_, predicate) in enumerate(relations.tolist()):
        ranks, instead = np.flatnonzero(correct[:, index]), None
        if index >= len(annotated):
            verdict = Verdict.PLAUSIBLE if len(ranks) else Verdict.PLAUSIBLE_MISSED
        elif len(ranks):
            verdict = Verdict.TAIL if is_tail[predicate] else Verdict.HEAD
        elif len(ranks := np.flatnonzero(wrong[:, index])):
            verdict, instead = Verdict.WRONG, int(candidates[ranks[0], 2])
        else:
            verdict = Verdict.MISSED
        rank = float(ranks[0]) if len(ranks) else np.inf
        edges.append(Edge(subject, object_, predicate, verdict, rank, instead))

    recalled = np.isfinite(first_hits(candidates, truth, matches))
    labelled = task == "sgcls" and len(prediction.classes) > 0
    lost = np.flatnonzero(~matches.any(axis=0)).tolist()
    return Comparison(
        truth=truth,
        top_k=top_k,
        edges=sorted(edges, key=lambda edge: edge.rank),
        recall=100 * float(recalled.mean()) if len(recalled) else None,
        unjudged=int((~on_pair.any(axis=1)).sum()),
        lost={index: int(prediction.classes[index]) if labelled else None for index in lost},
    )
