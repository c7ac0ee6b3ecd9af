"""What a drawing shows: the chosen objects and relations, with their names and colours."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import Self

import numpy as np

from sgg_d2.structures import SceneGraph
from sgg_d2.visualizer.legend import Key
from sgg_d2.visualizer.painter import Label, shorten

OBJECTS_WITHOUT_RELATIONS = 5

# All are light, so that one dark ink can be read on each.
PALETTE = (
    "#ffd43b", "#4dc3ff", "#ff8787", "#69db7c", "#d0a2ff", "#ffa040", "#3be8d8", "#ff9fdc",
    "#c8f04b", "#91a7ff", "#d9b48f", "#c5f0ff", "#fff3b0", "#8fbfa8", "#ffd0c7", "#c2c7d0",
)  # fmt: skip


@dataclass(frozen=True)
class Diagram:
    """N objects' labels and (N, 4) boxes; P relations' labels and (P, 2) pairs; rows of keys."""

    objects: list[Label]
    boxes: np.ndarray
    relations: list[Label]
    pairs: np.ndarray
    legend: Sequence[Sequence[Key]] = ()

    @classmethod
    def of(cls, graph: SceneGraph, max_relations: int) -> Self:
        """Keep the best relations and their objects or, failing any, the best objects."""
        if max_relations < 0:
            raise ValueError(f"max_relations must be 0 or more, not {max_relations}")
        graph = graph.select_relations(slice(max_relations))
        ends = graph.pairs.flatten().tolist()
        best = graph.instances.scores.argsort(descending=True, stable=True).tolist()
        shown = list(dict.fromkeys(ends)) or best[:OBJECTS_WITHOUT_RELATIONS]
        pairs = np.array([shown.index(end) for end in ends], dtype=int).reshape(-1, 2)

        classes = graph.labels
        # Numbered after shortening, since long names may differ only in the part that is cut.
        names = _numbered([shorten(classes[index]) for index in shown])
        colors = list(islice(cycle(PALETTE), len(shown)))
        objects = [Label.of(*row, is_object=True) for row in zip(names, colors, strict=True)]
        relations = [
            Label.of(shorten(name), colors[subject], is_object=False)
            for name, subject in zip(graph.predicate_names, pairs[:, 0], strict=True)
        ]
        return cls(objects, graph.boxes[shown], relations, pairs)

    @property
    def sizes(self) -> np.ndarray:
        """(N + P, 2) the labels' widths and heights, objects first."""
        return np.array([label.size for label in self.objects + self.relations]).reshape(-1, 2)


def _numbered(names: list[str]) -> list[str]:
    """Number the names that repeat, skipping any result that is itself a class's name."""
    totals = Counter(names)
    result: list[str] = []
    for name in names:
        options = (f"{name} {number}" for number in count(1))
        free = (option for option in options if option not in totals and option not in result)
        result.append(name if totals[name] == 1 else next(free))
    return result
