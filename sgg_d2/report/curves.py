"""Draw the runs' training curves, and their curves of R against mR, as SVG."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgg_d2.analysis.axes import log_scale, panels
from sgg_d2.report.groups import TASK_NAMES
from sgg_d2.report.judging import Judgement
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


def balance_charts(judgements: Sequence[Judgement], colors: Mapping[Run, str]) -> list[Chart]:
    """Return a chart for each split and task, with a ring where each model's own balance is."""
    groups = defaultdict(list)
    for each in judgements:
        if each.curve:
            groups[each.split.digest, each.run.settings.task].append(each)
    charts = []
    for (_, task), members in groups.items():
        figure, (ax,) = panels(1, 1, (4.2, 3.2))
        for each in members:
            points = {row["balance"]: (row["R@50"], row["mR@50"]) for row in each.curve}
            color = colors[each.run]
            ax.plot(*np.transpose([*points.values()]), ".-", color=color, lw=1.5, markersize=4)
            ax.plot(*points[each.balance], "o", color=color, markerfacecolor="white", markersize=8)
        ax.set_ylabel("mR@50 (%)", color="0.4", fontsize=9)
        run = members[0].run
        title = (
            f"{run.dataset(run.split)}, {TASK_NAMES[task]}, {len(members[0].comparisons)} photos"
        )
        charts.append(Chart(title, _as_svg(figure, ax, "R@50 (%)")))
    return charts


def _draw(lines: list[tuple[Curve, str]], is_log: bool) -> bytes:
    figure, (ax,) = panels(1, 1, (4.2, 2.6))
    for curve, color in lines:
        bins = np.array_split(np.array(curve), min(len(curve), MAX_POINTS))
        steps, values = np.array([points.mean(axis=0) for points in bins]).T
        marker = "o" if len(steps) <= MARKED_POINTS else ""
        ax.plot(steps, values, color=color, linewidth=1.5, marker=marker, markersize=3)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_locator(MaxNLocator(5))
    if is_log:
        log_scale(ax)
    return _as_svg(figure, ax, "step")


def _as_svg(figure: Figure, ax: Axes, x_label: str) -> bytes:
    ax.set_xlabel(x_label, color="0.4", fontsize=9)
    ax.tick_params(which="both", colors="0.4", labelsize=9, length=0)
    ax.grid(axis="y", color="0.92")
    ax.spines["left"].set_visible(False)
    ax.spines["bottom"].set_color("0.75")
    with rc_context(SVG):  # type: ignore[arg-type]
        figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()
