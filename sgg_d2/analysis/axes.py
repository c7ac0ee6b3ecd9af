"""What the charts share: an axis of classes, colours, and a legend. Names are never markup."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import fill
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter
from numpy.typing import ArrayLike

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
SHADES = {"head": "#fdebd0", "tail": "#edf2f7"}
MAX_NAMED = 200  # More classes than this are numbered by rank.
MAX_NAME_LENGTH = 28
MIN_WIDTH, MAX_WIDTH = 7.0, 32.0  # inches

Key = tuple[Artist, str]


@dataclass(frozen=True)
class ClassAxis:
    """The classes along a chart, at x = 1, 2 and so on."""

    names: list[str]
    head: Collection[str] | None
    label: str

    @classmethod
    def of(
        cls,
        names: Collection[str],
        head: Collection[str] | None,
        *,
        ranked: bool = True,
        top: int | None = None,
        noun: str = "predicates",
    ) -> Self:
        """Keep the first `top` names, which are commonest first if `ranked`."""
        shown = list(names)[:top]
        if len(shown) < len(names):
            noun = f"the {'commonest' if ranked else 'first'} {len(shown)} of {len(names)} {noun}"
        order = (
            "by falling training frequency"
            if ranked
            else "in the file's order (training counts unknown)"
        )
        return cls(shown, head, f"{noun.capitalize()}, {order}")

    @property
    def is_named(self) -> bool:
        return len(self.names) <= MAX_NAMED

    @property
    def positions(self) -> np.ndarray:
        return np.arange(1, len(self.names) + 1)

    def values(self, by_name: Mapping[str, float | None]) -> np.ndarray:
        """Return the values in the axis's order, with NaN for None."""
        return np.array([by_name[name] for name in self.names], float)

    def size(self, bars: int = 1) -> np.ndarray:
        """Return a panel's width and height in inches, with that many bars to a class."""
        each = max(0.14, 0.045 * (bars + 1)) if self.is_named else 0.01 * bars
        width = np.clip(1 + each * len(self.names), MIN_WIDTH, MAX_WIDTH)
        return np.array([width, 3 + width / 7])

    def shade(self, ax: Axes) -> list[Key]:
        """Shade the head and the tail, wherever their classes stand, and return their keys."""
        ax.set_xlim(0.5, len(self.names) + 0.5)
        if self.head is None:
            return []
        groups = ["head" if name in self.head else "tail" for name in self.names]
        left = 0.5
        for group, members in groupby(groups):
            right = left + len(list(members))
            ax.axvspan(left, right, facecolor=SHADES[group], zorder=0, label=group)
            left = right
        shown = (group for group in SHADES if group in groups)
        return [(Patch(facecolor=SHADES[group], edgecolor="0.6"), group) for group in shown]

    def name(self, ax: Axes) -> None:
        ax.set_xlabel(self.label)
        if self.is_named:
            names = [_shortened(name) for name in self.names]
            slant: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
            ax.set_xticks(self.positions, names, fontsize=8, va="center", **slant, **PLAIN)


def _shortened(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"


def panels(
    rows: int, columns: int, size: ArrayLike, *, sharex: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a new figure, which pyplot knows nothing of, and its axes."""
    figure = Figure(tuple(np.ravel(size)), dpi=150, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=sharex).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", color="0.82", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


def colors(total: int) -> list[Any]:
    if total <= 10:
        return list(colormaps["tab10"](np.arange(total)))
    return list(colormaps["turbo"](np.linspace(0, 1, total)))


def log_scale(ax: Axes) -> None:
    """Use a log y axis with plain numbers, and with some between the powers if those are few."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 300 * low:
        ax.yaxis.set_major_locator(AutoLocator() if high < 5 * low else LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:,g}")
    ax.yaxis.set_minor_formatter(NullFormatter())


def add_legend(figure: Figure, keys: Sequence[Key]) -> None:
    """Put the keys above the panels, in as many columns as fit."""
    if not keys:
        return
    handles, labels = [handle for handle, _ in keys], [fill(label, 60) for _, label in keys]
    for columns in range(len(keys), 0, -1):
        # Labels are set afterwards, since some versions drop those that start with "_".
        legend = figure.legend(
            handles, ["-"] * len(keys), loc="outside upper center", ncols=columns, frameon=False
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **PLAIN)
        extent = legend.get_window_extent()
        if extent.width < 0.97 * figure.bbox.width or columns == 1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + extent.height / figure.dpi)
