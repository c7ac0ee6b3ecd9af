"""A legend: paragraphs of keys, which wrap to the drawing's width."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sgg_d2.visualizer.painter import Painter, text_width

MARGIN = 16
LINE_HEIGHT = 28
SAMPLE = 62  # the length of a key's arrow
GAP = 10


@dataclass(frozen=True)
class Key:
    """Some text, after an arrow if it has a colour."""

    text: str
    color: str | None = None
    dashed: bool = False

    @property
    def width(self) -> float:
        return text_width(self.text, bold=False) + (SAMPLE + GAP if self.color else 0)


def place_legend(
    paragraphs: Sequence[Sequence[Key]], width: float
) -> tuple[list[tuple[Key, np.ndarray]], np.ndarray]:
    """Return each key with the middle of its left side, and the width and height they need."""
    placed, y = [], 0.0
    for keys in paragraphs:
        x = np.inf
        for key in keys:
            if x + key.width + MARGIN > width:
                x, y = MARGIN, y + LINE_HEIGHT
            placed.append((key, np.array([x, y])))
            x += key.width + 3 * GAP
    right = max((spot[0] + key.width + MARGIN for key, spot in placed), default=0)
    return placed, np.array([right, y + LINE_HEIGHT if placed else 0])


def paint_key(painter: Painter, key: Key, spot: np.ndarray) -> None:
    x, y = spot
    if key.color:
        painter.arrow(np.linspace(spot, (x + SAMPLE, y), 40), key.color, dashed=key.dashed)
        x += SAMPLE + GAP
    painter.text(key.text, x, y, align="left")
