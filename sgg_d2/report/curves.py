"""Draw the runs' training curves, as SVG."""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.ticker import MaxNLocator

from sgg_d2.analysis.axes import log_scale, panels
from sgg_d2.report.runs import Curve, Run

MAX_POINTS = 250
MARKED_POINTS = 12  # Fewer are shown as dots too, or a single one would not show at all.
LOG_RANGE = 20  # Losses further apart would flatten one another on a linear axis.
TITLES = {
    "total_loss": "Total loss",
    "loss_predicate": "Predicate loss",
    "lr": "Learning rate",
    "R@100": "Val R@100 (%)",
    "mR@100": "Val mR@100 (%)",
    "detector/total_loss": "Loss of the detector, trained first",
}
# The browser sets the text, in the page's own font. The salt makes the file repeatable.
SVG = {"svg.fonttype": "none", "svg.hashsalt": "sgg_d2", "text.usetex": False}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: bytes


def training_charts(colors: Mapping[Run, str]) -> list[Chart]:
    """Return a chart of each quantity that some run logged, with a line in each run's colour."""
    charts = []
    for key, title in TITLES.items():
        if lines := [(curve, color) for run, color in colors.items() if (curve := _of(run, key))]:
            values = [value for curve, _ in lines for _, value in curve]
            is_log = "loss" in key and 0 < LOG_RANGE * min(values) < max(values)
            charts.append(Chart(f"{title} (log scale)" if is_log else title, _draw(lines, is_log)))
    return charts


def _of(run: Run, key: str) -> Curve | None:
    validated = (run.curves.get(f"{name}/{key}") for name in run.settings.val)
    return run.curves.get(key) or next(validated, None)


def _draw(lines: list[tuple[Curve, str]], is_log: bool) -> bytes:
    with rc_context(SVG):  # type: ignore[arg-type]
        figure, (ax,) = panels(1, 1, (4.2, 2.6))
        for curve, color in lines:
            bins = np.array_split(np.array(curve), min(len(curve), MAX_POINTS))
            steps, values = np.array([points.mean(axis=0) for points in bins]).T
            marker = "o" if len(steps) <= MARKED_POINTS else ""
            ax.plot(steps, values, color=color, linewidth=1.5, marker=marker, markersize=3)
        ax.set_xlim(left=0)
        ax.set_xlabel("step", color="0.4", fontsize=9)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.yaxis.set_major_locator(MaxNLocator(5))
        if is_log:
            log_scale(ax)
        ax.tick_params(which="both", colors="0.4", labelsize=9, length=0)
        ax.grid(axis="y", color="0.92")
        ax.spines["left"].set_visible(False)
        ax.spines["bottom"].set_color("0.75")
        figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()
