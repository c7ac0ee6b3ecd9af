"""Lay a graph out over its photo, in the pixels of the embedded copy.

The visualizer's search finds better places, but is too slow for a gallery and needs detectron2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

LETTER, LINE = 8.5, 20.0  # a name's width per letter, and its height
BADGE = 20.0
MAX_NAME_LENGTH = 18
# Where a name may go, as shares of its box, and an arrow's number, as offsets from the midpoint.
NAME_SPOTS = np.array([(x, y) for y in (0.5, 0.25, 0.75, 0, 1) for x in (0.5, 0.1, 0.9)])
BENDS = np.array([12, -12, 32, -32, 54, -54, 76, -76])
NAME_ROOM = 70  # Names any closer leave no room for an arrow.


@dataclass(frozen=True)
class Node:
    """An object's box, and its name's tag, each as x, y, width and height."""

    name: str
    box: list[int]
    tag: list[int]


@dataclass(frozen=True)
class Arrow:
    """A curve from the subject's tag to the object's, and the centre of its number."""

    points: list[list[int]]
    badge: list[int]


@dataclass(frozen=True)
class Overlay:
    nodes: dict[int, Node]
    arrows: list[Arrow]

    @classmethod
    def of(
        cls,
        boxes: np.ndarray,
        names: Sequence[str],
        pairs: Sequence[tuple[int, int]],
        size: tuple[int, int],
    ) -> Self:
        """Place the objects that `pairs` join, from (N, 4) `boxes`, and an arrow for each pair."""
        board = _Board(np.array(size))
        boxes = boxes.clip(0, [*size, *size])
        shown = dict.fromkeys(end for pair in pairs for end in pair)
        nodes, tags = {}, {}
        # Small objects have the least choice, so they choose first.
        for index in sorted(shown, key=lambda i: np.prod(boxes[i, 2:] - boxes[i, :2])):
            name, (low, high) = _shortened(names[index]), boxes[index].reshape(2, 2)
            extent = np.array([LETTER * len(name) + 10, LINE])
            reach = np.maximum(high - low, [0, NAME_ROOM])  # a name may stand beside a low box
            center = board.place((low + high) / 2 + (NAME_SPOTS - 0.5) * reach, extent, NAME_ROOM)
            tags[index] = center, extent
            nodes[index] = Node(name, _whole(low, high - low), _whole(center - extent / 2, extent))
        return cls(nodes, [_arrow(board, *tags[start], *tags[end]) for start, end in pairs])


class _Board:
    """The labels placed so far, as rows of centre and extent."""

    def __init__(self, size: np.ndarray):
        self.size, self.taken = size, np.empty((0, 4))

    def place(self, spots: np.ndarray, extent: np.ndarray, room: float) -> np.ndarray:
        """Take the first spot with `room` around it, or else the one with the most."""
        spots = spots.clip(extent / 2, self.size - extent / 2)
        apart = np.abs(spots[:, None] - self.taken[:, :2]) - (extent + self.taken[:, 2:]) / 2
        best = spots[apart.max(axis=2).min(axis=1, initial=room).argmax()]
        self.taken = np.vstack([self.taken, [*best, *extent]])
        return best


def _arrow(
    board: _Board, start: np.ndarray, first: np.ndarray, end: np.ndarray, last: np.ndarray
) -> Arrow:
    chord, middle = end - start, (start + end) / 2
    normal = np.array([-chord[1], chord[0]]) / np.hypot(*chord) if chord.any() else np.ones(2)
    badge = board.place(middle + BENDS[:, None] * normal, np.full(2, BADGE), 6)
    tail, head = _edge(start, first, 2 * badge - middle), _edge(end, last + 6, 2 * badge - middle)
    control = 2 * badge - (tail + head) / 2  # the curve then passes through the badge
    return Arrow([_whole(tail), _whole(control), _whole(head)], _whole(badge))


def _edge(center: np.ndarray, extent: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Return where the line to a point leaves a tag."""
    offset = towards - center
    return center + offset / max(1, np.abs(2 * offset / extent).max())


def _whole(*points: np.ndarray) -> list[int]:
    return np.concatenate(points).round().astype(int).tolist()


def _shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"
