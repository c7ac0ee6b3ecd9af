"""Where labels go on the photo.

Each label in turn takes the cheapest of many candidate spots. Names sit on their boxes' outlines,
and arrows run from name to name, so nested and coinciding boxes stay unambiguous. An arrow bends
to pass through its predicate, wherever that finds room. Costs are in units of length.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.geometry import Layout, arcs, gaps, grid, inside, rectangles, shared_area

SWEEPS = 3  # Later sweeps let early labels make way for late ones.
CLEARANCE = 8
ARROW_ROOM = 90  # An arrow's head and tail, either side of its predicate.
SAMPLES = 40


def place_on_photo(diagram: Diagram, boxes: np.ndarray, canvas: np.ndarray) -> Layout:
    """Lay out the labels of (N, 4) `boxes` on a `canvas` of the given width and height."""
    board = _Board(diagram, boxes, canvas)
    for place, total in ((board.place_name, len(boxes)), (board.place_arrow, len(diagram.pairs))):
        for index in list(range(total)) * SWEEPS:
            place(index)
    arrows = [board.arrow(index) for index in range(len(diagram.pairs))]
    return Layout(board.centers, diagram.sizes, arrows)


class _Board:
    def __init__(self, diagram: Diagram, boxes: np.ndarray, canvas: np.ndarray):
        self.boxes, self.pairs, self.canvas = boxes, diagram.pairs, canvas
        self.sizes = diagram.sizes + CLEARANCE
        # NaN marks what has yet to be placed: it fails every comparison, so it is in nobody's way.
        self.centers = np.full_like(self.sizes, np.nan)
        self.curves = np.full((len(self.pairs), SAMPLES, 2), np.nan)

    @property
    def areas(self) -> np.ndarray:
        return rectangles(self.centers, self.sizes)

    def place_name(self, index: int) -> None:
        low, high = self.boxes[index].reshape(2, 2)
        half = (self.sizes[index] - CLEARANCE) / 2
        along = np.linspace(low + half, high - half, 7)
        across = np.array([low - half, low + half, high - half, high + half])
        outline = [grid(along[:, 0], across[:, 1]), grid(across[:, 0], along[:, 1])]
        nearby = (low + high) / 2 + grid(*[np.linspace(-200, 200, 11)] * 2)
        self._place(index, np.vstack([*outline, nearby]), partial(self._name_cost, index))

    def _name_cost(self, index: int, spots: np.ndarray) -> np.ndarray:
        box = self.boxes[index]
        areas = rectangles(spots, self.sizes[index] - CLEARANCE)
        adrift = np.linalg.norm(gaps(areas, box[None])[:, 0], axis=1)
        off_outline = np.abs(areas.reshape(-1, 2, 1, 2) - box.reshape(2, 2)).min(axis=(1, 2, 3))
        from_top_left = np.linalg.norm(areas[:, [0, 3]] - box[:2], axis=1)
        cost = adrift + 40 * (adrift > 1) + 3 * off_outline.clip(max=20) + 0.08 * from_top_left
        # A name that has left its own box must not come to rest on another.
        touching = (gaps(areas, self.boxes) < CLEARANCE).all(axis=2).any(axis=1)
        cost += 120 * (touching & (adrift > 1))
        cost += 400 * self._hidden(areas)
        crowding = 70 - np.linalg.norm(gaps(areas, self.areas), axis=2)
        cost += np.nansum(crowding.clip(0) ** 2, axis=1) / 35

        # Related names should be just far enough apart for an arrow and its predicate.
        for relation in np.flatnonzero((self.pairs == index).any(axis=1)):
            partner = self.pairs[relation].sum() - index
            room = gaps(areas, self.areas[[partner]])[:, 0]
            needed = self.sizes[len(self.boxes) + relation] + ARROW_ROOM
            fit = np.nan_to_num(np.linalg.norm(room / needed, axis=1), nan=1)
            cost += 300 * (1 - fit).clip(0) + 12 * fit
        return cost

    def place_arrow(self, relation: int) -> None:
        start, end = self.centers[self.pairs[relation]]
        chord = end - start
        normal = np.array([-chord[1], chord[0]]) / max(np.hypot(*chord), 1)
        offsets = grid(np.linspace(0.2, 0.8, 9), np.linspace(-140, 140, 15))
        index = len(self.boxes) + relation
        self.curves[relation] = np.nan
        self._place(index, start + offsets @ [chord, normal], partial(self._arrow_cost, relation))
        self.curves[relation] = arcs(start, self.centers[[index]], end, SAMPLES)[0]

    def _arrow_cost(self, relation: int, spots: np.ndarray) -> np.ndarray:
        pair = self.pairs[relation]
        start, end = self.centers[pair]
        areas = rectangles(spots, self.sizes[len(self.boxes) + relation])
        curves = arcs(start, spots, end, SAMPLES)
        length = np.linalg.norm(np.diff(curves, axis=1), axis=2).sum(axis=1)
        off_middle = np.linalg.norm(spots - (start + end) / 2, axis=1)
        cost = 0.5 * length + 0.15 * off_middle + 4 * (off_middle - 200).clip(0)
        cost += 200 * self._hidden(areas)
        cramped = (30 - np.linalg.norm(gaps(areas, self.areas[pair]), axis=2)).clip(0)
        cost += cramped @ [4, 14]  # The head needs the room more than the tail does.

        # An arrow that passes under a stranger's label seems to belong to it.
        cost += 200 * inside(curves, np.delete(self.areas, pair, axis=0)).any(axis=1).sum(axis=1)
        cost += 200 * inside(self.curves, areas).any(axis=1).sum(axis=0)
        cost += 30 * ((curves < 0) | (curves > self.canvas)).sum(axis=(1, 2))

        # Arrows that meet at a name must reach it apart, or one's head is read as the other's.
        for name in pair:
            ours = self._ports(curves, name)
            theirs = self._ports(self.curves[(self.pairs == name).any(axis=1)], name)
            apart = np.linalg.norm(ours[:, None] - theirs, axis=2)
            cost += 4 * np.nansum((22 - apart).clip(0), axis=1)
        return cost

    def _ports(self, curves: np.ndarray, name: int) -> np.ndarray:
        """Return where A curves cross a name's edge, as (A, 2) offsets from its centre."""
        offsets = curves - self.centers[name]
        reach = np.abs(offsets / (self.sizes[name] / 2)).max(axis=2)
        first = np.where(reach < 1, np.inf, reach).argmin(axis=1)
        rows = np.arange(len(curves))
        return offsets[rows, first] / reach[rows, first, None].clip(1)

    def _hidden(self, areas: np.ndarray) -> np.ndarray:
        """Return how many boxes' worth each area covers, which is much only for small boxes."""
        box_areas = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1)
        return (shared_area(areas, self.boxes) / box_areas).sum(axis=1)

    def _place(self, index: int, spots: np.ndarray, cost: Callable[..., np.ndarray]) -> None:
        """Move a label to the cheapest free spot or, if none is free, anywhere that is."""
        self.centers[index] = np.nan
        size = self.sizes[index]
        low, high = size / 2, self.canvas - size / 2
        for options in (spots.clip(low, high), grid(*np.linspace(low, high, 30).T)):
            clashes = (shared_area(rectangles(options, size), self.areas) > 0).sum(axis=1)
            if clashes.min() == 0:
                break
        options = options[clashes == clashes.min()]
        self.centers[index] = options[cost(options).argmin()]

    def arrow(self, relation: int) -> np.ndarray:
        """Return a relation's curve, cut off at its two names."""
        pair = self.pairs[relation]
        start, end = self.centers[pair]
        curve = arcs(start, self.centers[[len(self.boxes) + relation]], end, 500)[0]
        names = rectangles(self.centers[pair], self.sizes[pair] - CLEARANCE / 2)
        return curve[~inside(curve, names).any(axis=1)]
