"""Choose the few relations of a graph that are worth reading.

A model ranks every pair, so the top of its list repeats itself: both ways round, for each box of
one thing, and for each bystander who might also be holding the umbrella.
"""

import numpy as np

from sgg_d2.labels import box_iou

SURE_OBJECT = 0.7  # of the best object's score
LEAST_SHARE = 0.3  # of the best relation's score
RIVAL_SHARE = 0.7  # of the score of a relation that differs only in which box of a class it takes
SAME_THING = 0.7  # IoU
CANDIDATES = 200


def sure_objects(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return (N,) flags for the well-scored objects, of which no two are boxes of one thing."""
    is_sure = scores >= SURE_OBJECT * scores.max(initial=0)
    for index in np.flatnonzero(is_sure):
        is_better = scores > scores[index]  # so that given boxes, which tie, all stay
        is_sure[index] = not (box_iou(boxes[[index]], boxes[is_better]) > SAME_THING).any()
    return is_sure


def choose_relations(
    relations: np.ndarray, scores: np.ndarray, related: np.ndarray, classes: np.ndarray, limit: int
) -> list[int]:
    """Return up to `limit` rows of (P, 3) subject, object and predicate, which are best first.

    `related` is each pair's chance of any predicate. It decides which way round a pair is shown,
    since a rider divides it between "on" and "riding", and so may score below "carrying".
    """
    rows = {
        (subject, object_): row
        for row, (subject, object_, _) in enumerate(relations[:CANDIDATES].tolist())
    }
    chosen: list[int] = []
    joined: set[frozenset[int]] = set()
    best: dict[tuple, float] = {}
    for row, (subject, object_, predicate) in enumerate(relations[:CANDIDATES].tolist()):
        if len(chosen) == limit or scores[row] < LEAST_SHARE * scores[0]:
            break
        claims = [
            ("subject", subject, predicate, classes[object_]),
            ("object", object_, predicate, classes[subject]),
        ]
        rival = max(best.setdefault(claim, scores[row]) for claim in claims)
        if (pair := frozenset([subject, object_])) not in joined:
            joined.add(pair)
            if scores[row] >= RIVAL_SHARE * rival:
                other = rows.get((object_, subject), row)
                is_surer = related[other] > related[row] and scores[other] > 0.5 * scores[row]
                chosen.append(other if is_surer else row)
    return sorted(chosen)
