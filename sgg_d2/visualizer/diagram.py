"""What a drawing shows: the chosen objects and relations, with their names and colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgg_d2.formats.graph_files import distinct_names
from sgg_d2.structures import LONE_OBJECTS, SceneGraph
from sgg_d2.visualizer.legend import Key
from sgg_d2.visualizer.painter import Label, shorten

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
    def of(cls, graph: SceneGraph, max_relations: int, *, at_least: int = 0) -> Self:
        """Keep the best relations and their objects or, failing any, the best objects.

        With `at_least`, unrelated objects make up that number.
        """
        if max_relations < 0:
            raise ValueError(f"max_relations must be 0 or more, not {max_relations}")
        graph = graph.select_relations(slice(max_relations))
        ends = graph.pairs.flatten().tolist()
        best = graph.instances.scores.argsort(descending=True, stable=True).tolist()
        shown = list(dict.fromkeys(ends)) or best[:LONE_OBJECTS]
        shown = list(dict.fromkeys(shown + best))[: max(len(shown), at_least)]
        pairs = np.array([shown.index(end) for end in ends], dtype=int).reshape(-1, 2)

        classes, ids, ordered = graph.labels, graph.ids, sorted(shown)
        # Numbered after shortening, since long names may differ only in the part that is cut.
        numbered = distinct_names([shorten(classes[i]) for i in ordered], [ids[i] for i in ordered])
        names = [numbered[ordered.index(index)] for index in shown]
        # A tracked object keeps its colour from frame to frame.
        shades = [place if ids[index] is None else ids[index] for place, index in enumerate(shown)]
        colors = [PALETTE[shade % len(PALETTE)] for shade in shades]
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
