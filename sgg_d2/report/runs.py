"""Read what a run folder holds, however far the run got."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
from msgspec import Struct

from sgg_d2.analysis.results import Result, read_result
from sgg_d2.errors import InputError
from sgg_d2.formats.documents import read_yaml

SPLITS = ("test", "val", "novel")
REMEDY = "Pass the --output folder of `sgg-d2 train`."
PARTS = ("CONTEXT", "EMBEDDING", "CLASSIFIER", "LOSS")

Curve = list[tuple[int, float]]  # steps, from 1, and values


class Settings(Struct):
    """The config keys that a report relies on. They are read without detectron2."""

    task: str = msgspec.field(name="MODEL.RELATION.TASK")
    has_relations: bool = msgspec.field(name="MODEL.RELATION_ON")
    steps: int = msgspec.field(name="SOLVER.MAX_ITER")
    mixed_precision: bool = msgspec.field(name="SOLVER.AMP.ENABLED")
    folder: str = msgspec.field(name="DATASETS.FOLDER")
    val: list[str] = msgspec.field(name="DATASETS.VAL")
    test: list[str] = msgspec.field(name="DATASETS.TEST")


@dataclass(eq=False)
class Run:
    """
    Attributes:
        config: every setting, by its dotted key.
        split: the one that stands for the run, if it was scored on any.
        notes: what a reader must know of it. They go on the page, so they name no path.
    """

    label: str
    folder: Path
    config: dict[str, Any]
    settings: Settings
    results: dict[str, Result]
    split: str | None
    curves: dict[str, Curve]
    notes: list[str] = field(default_factory=list)

    @property
    def steps_logged(self) -> int:
        return max((step for step, _ in self.curves.get("total_loss", [])), default=0)

    @property
    def parts(self) -> str:
        if not self.settings.has_relations:
            return "detector alone"
        return " · ".join(str(self.config.get(f"MODEL.RELATION.{part}.NAME")) for part in PARTS)

    def dataset(self, split: str | None = None) -> str:
        """Return the dataset's name, without its place on any disk."""
        if self.settings.folder:
            return last_part(self.settings.folder) or "the working folder"
        return last_part(self.registered_name(split or "test") or "unknown")

    def registered_name(self, split: str) -> str | None:
        """Return the dataset that was scored last under that split, and so wrote its file."""
        names = self.settings.val if split == "val" else self.settings.test
        return names[-1] if names else None


def last_part(path: str) -> str:
    """Return a path's last name, whichever system wrote it."""
    return PureWindowsPath(path).name


def read_run(folder: Path, label: str, split: str = "test") -> Run:
    """Read a run. `split` stands for it if it was scored on that, and otherwise test or val."""
    config, settings = _read_config(folder)
    files = {name: folder / f"{name}_metrics.json" for name in SPLITS}
    results = {name: read_result(path) for name, path in files.items() if path.is_file()}
    chosen = next((name for name in (split, "test", "val") if name in results), None)
    curves = read_curves(folder / "metrics.json")
    if loss := read_curves(folder / "detector/metrics.json").get("total_loss"):
        curves["detector/total_loss"] = loss
    run = Run(label, folder, config, settings, results, chosen, curves)
    run.notes += _shortcomings(run, split)
    return run


def _read_config(folder: Path) -> tuple[dict[str, Any], Settings]:
    path = folder / "config.yaml"
    if not folder.is_dir():
        cause = "this is a file" if folder.exists() else "there is no such folder"
        raise InputError(f"{folder}: {cause}. {REMEDY}")
    if (folder / "bundle.json").is_file():
        raise InputError(f"{folder}: this is a model bundle, not a run. {REMEDY}")
    if not path.is_file():
        inner = next(iter(sorted(folder.glob("*/data.json"))), None)
        hint = f" {inner.parent} is one." if inner else ""
        raise InputError(f"{folder}: not a run, since it has no config.yaml. {REMEDY}{hint}")
    config = dict(_flattened(read_yaml(path)))
    try:
        settings = msgspec.convert(config, Settings)
    except ValueError as error:
        raise InputError(f"{path}: not a run's config ({error}). {REMEDY}") from None
    if config.get("DATASETS.LONG_TAIL.NAME"):
        raise InputError(f"{folder}: a run of `sgg-d2 classify` has no scene graphs. {REMEDY}")
    return config, settings


def _flattened(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_curves(path: Path) -> dict[str, Curve]:
    """Read detectron2's log of scalars. Steps that a resumed run took again count as retaken."""
    curves: dict[str, Curve] = {}
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        with suppress(ValueError, KeyError):  # a run that is killed may leave half a line
            row = msgspec.convert(json.loads(line), dict[str, float])
            step = int(row.pop("iteration")) + 1
            for name, value in row.items():
                curve = curves.setdefault(name, [])
                while curve and curve[-1][0] >= step:
                    curve.pop()
                if math.isfinite(value):
                    curve.append((step, value))
    return {name: curve for name, curve in curves.items() if curve}


def _shortcomings(run: Run, wanted: str) -> Iterator[str]:
    logged, planned = run.steps_logged, run.settings.steps
    has_model = (run.folder / "model").is_dir()
    if 0 < logged < planned or not (logged or has_model or run.results):
        stale = "Its results are from before it was resumed." if run.results else "No results yet."
        yield f"Unfinished: its log ends at step {logged:,} of {planned:,}. {stale}"
    elif not run.results and (run.settings.val or run.settings.test):
        yield "No results: the run has not written its val or test metrics."
    elif not run.results:
        yield "No results: its dataset had neither a val nor a test split."
    elif run.split and run.split != wanted:
        yield f"It has no {wanted} results, so its {run.split} results stand for it."
    if not run.curves:
        yield "No curves: it has no steps in a metrics.json."
    if not run.settings.has_relations:
        yield "A detector alone has no recalls, confusions or graphs."
