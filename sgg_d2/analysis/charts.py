"""The papers' charts. Each takes (label, path) inputs, and returns a matplotlib figure."""

from collections.abc import Collection, Sequence
from itertools import cycle
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgg_d2.analysis.axes import PLAIN, ClassAxis, Key, add_legend, colors, log_scale, panels
from sgg_d2.analysis.results import read_gradients, read_histogram, read_recalls, read_tuning
from sgg_d2.errors import InputError, abridged

Inputs = Sequence[tuple[str, Path]]

GAIN_TOP = 45
GAIN, LOSS = "#1f77b4", "#d62728"
MARKERS = "os^Dv"
SWEPT = {"R@100": "recall", "mR@100": "mean_recall", "MR@100": "mean_of_both"}


def recall_chart(inputs: Inputs, top: int | None = None) -> Figure:
    """Each run's R@100 per predicate (HP, Fig. 6; PE-Net, Figs. 1 and 2)."""
    axis, recalls, measure = _recalls(inputs, top)
    figure, (ax,) = panels(1, 1, axis.size(len(inputs)))
    width = 0.8 / len(inputs)
    keys: list[Key] = []
    for index, ((label, _), color) in enumerate(zip(inputs, colors(len(inputs)), strict=True)):
        positions = axis.positions - 0.4 + (index + 0.5) * width
        keys.append((ax.bar(positions, recalls[index], width, color=color)[0], label))
    ax.set_ylim(0, 100)
    ax.set_ylabel(f"{measure} (%)", **PLAIN)
    axis.name(ax)
    add_legend(figure, keys + axis.shade(ax))
    return figure


def gain_chart(inputs: Inputs, top: int | None = GAIN_TOP) -> Figure:
    """The second run's R@100 minus the first's, per predicate (HP, Fig. 5)."""
    if len(inputs) != 2:
        raise InputError(
            f"a gain chart takes two inputs, not {len(inputs)}: the baseline, then the other run."
        )
    axis, (before, after), measure = _recalls(inputs, top)
    figure, (ax,) = panels(1, 1, axis.size())
    ax.bar(axis.positions, after - before, color=np.where(after < before, LOSS, GAIN))
    ax.axhline(0, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_ylabel(f"Gain in {measure} (points)", **PLAIN)
    ax.set_title(fill(f"{inputs[1][0]} minus {inputs[0][0]}", 70), fontsize=11, **PLAIN)
    axis.name(ax)
    add_legend(figure, axis.shade(ax))
    return figure


def _recalls(inputs: Inputs, top: int | None) -> tuple[ClassAxis, list[np.ndarray], str]:
    """Return the axis, each run's recalls along it, and what they measure."""
    runs = [read_recalls(path) for _, path in inputs]
    task = runs[0].protocol.task
    for (_, path), run in zip(inputs, runs, strict=True):
        if run.protocol.task != task:
            raise InputError(
                f"{path} is of {run.protocol.task}, but {inputs[0][1]} is of {task}. "
                "Plot one task at a time."
            )
    _refuse_other_predicates(inputs, [run.recalls for run in runs])
    protocols = [run.protocol for run in runs]
    known = max(protocols, key=lambda p: (bool(p.training_counts), bool(p.head_predicates)))
    counts = known.training_counts or {}
    names = _by_count({name: counts.get(name, 0) for name in [*counts, *runs[0].recalls]})
    names = [name for name in names if name in runs[0].recalls]
    axis = ClassAxis.of(names, known.head_predicates, ranked=bool(counts), top=top)
    return axis, [axis.values(run.recalls) for run in runs], f"{task or ''} R@100".strip()


def counts_chart(inputs: Inputs, top: int | None = None, of: str = "predicates") -> Figure:
    """The training samples of each class, in a panel per input (HP, Fig. 3)."""
    histograms = [read_histogram(path, of) for _, path in inputs]
    axes = [ClassAxis.of(_by_count(h.counts), h.head, top=top, noun=h.noun) for h in histograms]
    size = np.max([axis.size() for axis in axes], axis=0) * (1, len(inputs))
    figure, rows = panels(len(inputs), 1, size)
    keys: list[Key] = []
    for (label, _), histogram, axis, ax in zip(inputs, histograms, axes, rows, strict=True):
        counts = axis.values(histogram.counts)
        bars = ax.bar(axis.positions, counts, 0.8 if axis.is_named else 1)
        if axis.is_named:  # The tail's bars are too low to be read.
            ax.bar_label(bars, fmt="{:,.0f}", fontsize=7, rotation=90, padding=3)
        ax.set(ylabel="Training samples", ylim=(0, 1.25 * counts.max()))
        ax.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5], integer=True))
        ax.set_title(fill(label, 70), fontsize=11, **PLAIN)
        axis.name(ax)
        keys = max(keys, axis.shade(ax), key=len)
    add_legend(figure, keys)
    return figure


def gradients_chart(inputs: Inputs, top: int | None = None) -> Figure:
    """Each level's gradient ratio and mean probability, per predicate (HP, Fig. 2)."""
    runs = [read_gradients(path) for _, path in inputs]
    _refuse_other_predicates(inputs, [run.predicates for run in runs])
    axis = ClassAxis.of(runs[0].predicates, runs[0].head_predicates, top=top)
    figure, (upper, lower) = panels(2, 1, axis.size() * (1, 1.6), sharex=True)
    palette = iter(colors(sum(len(run.levels) for run in runs)))
    keys: list[Key] = []
    for (label, _), run in zip(inputs, runs, strict=True):
        for (name, level), marker in zip(run.levels.items(), cycle(MARKERS)):
            ratio, probability = (
                axis.values(dict(zip(run.predicates, values, strict=True)))
                for values in (level.ratio, level.probability)
            )
            ratio[ratio == 0] = np.nan  # A log scale has no place for it.
            color = next(palette)
            for ax, values in ((upper, ratio), (lower, probability)):
                (line,) = ax.plot(axis.positions, values, color=color, marker=marker, ms=4, lw=1)
            keys.append((line, f"{label}: {name.upper()}" if len(run.levels) > 1 else label))
    upper.axhline(1, color="0.3", linestyle=":", linewidth=1)
    log_scale(upper)
    upper.set_ylabel("Gradient ratio, positive to\nnegative (log scale)")
    lower.set(ylabel="Mean probability\nof the true class", ylim=(-0.03, 1.03))
    axis.shade(upper)
    axis.name(lower)
    add_legend(figure, keys + axis.shade(lower))
    return figure


def ensemble_chart(inputs: Inputs) -> Figure:
    """R, mR and MR against the first ensemble weight, with the others at 0 (HP, Fig. 4)."""
    runs = [read_tuning(path) for _, path in inputs]
    figure, columns = panels(1, len(SWEPT), (10, 3.2))
    keys: list[Key] = []
    for (label, _), run, color in zip(inputs, runs, colors(len(runs)), strict=True):
        alphas = np.array([trial.alphas[0] for trial in run.sweep])
        chosen = np.isclose(alphas, run.chosen[0])
        for ax, field in zip(columns, SWEPT.values(), strict=True):
            values = np.array([getattr(trial, field) for trial in run.sweep])
            (line,) = ax.plot(alphas, values, color=color, marker="o", ms=4)
            (circle,) = ax.plot(alphas[chosen], values[chosen], "ko", ms=11, mfc="none")
        keys.append((line, label))
    levels = " or ".join(dict.fromkeys(run.levels[0].upper() for run in runs))
    for ax, metric in zip(columns, SWEPT, strict=True):
        ax.set_xlabel(f"α₁, the weight of {levels}", **PLAIN)
        ax.set_ylabel(f"{metric} (%)")
        ax.margins(0.08)
        ax.ticklabel_format(useOffset=False)
    add_legend(figure, [*keys, (circle, "chosen α₁")])
    return figure


def _by_count(counts: dict[str, int]) -> list[str]:
    return sorted(counts, key=lambda name: -counts[name])


def _refuse_other_predicates(inputs: Inputs, predicates: Sequence[Collection[str]]) -> None:
    for (_, path), names in zip(inputs, predicates, strict=True):
        if unshared := sorted(set(names) ^ set(predicates[0])):
            raise InputError(
                f"{path} has other predicates than {inputs[0][1]}: only one of them has "
                f"{abridged([repr(name) for name in unshared], 4)}. Plot runs of one dataset."
            )
