"""How labels, boxes and arrows look. Lengths are in units, one pixel each at the default scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Polygon
from matplotlib.textpath import text_to_path

from sgg_d2.formats.graph_files import printable

INK = "#16191f"
FONT_SIZE = 17
NOTE_SIZE = 14
LABEL_HEIGHT = 27
NOTE_HEIGHT = 17
MAX_TEXT_WIDTH = 250
HEAD_LENGTH = 15
DASHES = (9, 6)


def _font(size: float, bold: bool) -> FontProperties:
    return FontProperties(size=size, weight="bold" if bold else "normal")


def text_width(text: str, bold: bool = True, size: float = FONT_SIZE) -> float:
    return text_to_path.get_text_width_height_descent(text, _font(size, bold), False)[0]


def shorten(name: str) -> str:
    """Put a name on one line, and cut it if it is too wide."""
    name = printable(name)
    text, length = name[:60], 60
    while text_width(text) > MAX_TEXT_WIDTH:
        length = len(text) * 9 // 10
        text = name[:length]
    return name if len(name) <= length else text.rstrip() + "…"


@dataclass(frozen=True)
class Label:
    """An object's name on its colour, or a predicate on white, edged like its arrow.

    A `note` is a smaller, second line.
    """

    text: str
    color: str
    is_object: bool
    size: tuple[float, float]
    note: str = ""
    dashed: bool = False

    @classmethod
    def of(
        cls, text: str, color: str, *, is_object: bool, note: str = "", dashed: bool = False
    ) -> Self:
        width, height = text_width(text, is_object), LABEL_HEIGHT
        if note:
            width, height = max(width, text_width(note, False, NOTE_SIZE)), height + NOTE_HEIGHT
        return cls(text, color, is_object, (width + 18, height), note, dashed)


class Painter:
    """Draws over a whole figure, with y pointing down and `zoom` pixels to the unit."""

    def __init__(self, figure: Figure, zoom: float):
        width, height = figure.bbox.width / zoom, figure.bbox.height / zoom
        self.ax = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.ax.axis("off")
        self.points_per_unit = zoom * 72 / figure.dpi

    def label(self, label: Label, center: np.ndarray, size: np.ndarray) -> None:
        (x, y), (width, height) = center, size
        plate = FancyBboxPatch(
            (x - width / 2, y - height / 2),
            width,
            height,
            boxstyle=f"round,pad=0,rounding_size={4 if label.is_object else 12}",
            facecolor=label.color if label.is_object else "white",
            edgecolor=INK if label.is_object else label.color,
            linewidth=(1 if label.is_object else 2) * self.points_per_unit,
            linestyle="--" if label.dashed else "-",
            zorder=4,
        )
        self.ax.add_artist(plate)
        self.text(label.text, x, y - (NOTE_HEIGHT / 2 if label.note else 0), bold=label.is_object)
        if label.note:
            self.text(label.note, x, y + 0.7 * NOTE_SIZE, size=NOTE_SIZE)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        *,
        size: float = FONT_SIZE,
        bold: bool = False,
        align: str = "center",
    ) -> None:
        self.ax.text(
            x,
            y + size / 3,
            text,
            fontproperties=_font(size * self.points_per_unit, bold),
            color=INK,
            horizontalalignment=align,
            parse_math=False,
            usetex=False,
            zorder=5,
        )

    def box(self, box: np.ndarray, color: str) -> None:
        self._line(box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]], color, width=2.5, zorder=1)

    def leader(self, start: np.ndarray, end: np.ndarray, color: str) -> None:
        """Draw a row of dots, which cannot be taken for an arrow or a box."""
        dots = np.linspace(end, start, int(np.hypot(*(end - start)) / 7) + 1)
        size, edge = 5 * self.points_per_unit, 0.7 * self.points_per_unit
        self.ax.plot(*dots.T, "o", color=color, markersize=size, mec=INK, mew=edge, zorder=1.5)

    def arrow(self, curve: np.ndarray, color: str, *, dashed: bool = False) -> None:
        """Draw (K, 2) closely spaced points, with the head's tip at the last."""
        tip = curve[-1]
        clear = np.linalg.norm(curve - tip, axis=1) >= HEAD_LENGTH
        shaft = curve[: np.flatnonzero(clear).max(initial=0) + 1]
        back = (shaft[-1] - tip) * HEAD_LENGTH / max(np.hypot(*(shaft[-1] - tip)), 1e-6)
        side = 0.45 * np.array([-back[1], back[0]])
        self._line(np.vstack([shaft, tip + 0.8 * back]), color, width=3, zorder=2, dashed=dashed)
        corners = [tip, tip + back + side, tip + back - side]
        edge = 0.9 * self.points_per_unit
        self.ax.add_artist(Polygon(corners, facecolor=color, edgecolor=INK, lw=edge, zorder=3))

    def _line(
        self, points: np.ndarray, color: str, *, width: float, zorder: int, dashed: bool = False
    ) -> None:
        # The dark casing keeps a light line visible on a light background.
        for paint, thickness in (((INK, 0.75), width + 1.8), (color, width)):
            linewidth = thickness * self.points_per_unit
            (line,) = self.ax.plot(*points.T, color=paint, lw=linewidth, zorder=zorder, snap=False)
            if dashed:  # matplotlib measures dashes in line widths
                line.set_dashes([length / thickness for length in DASHES])
