"""Read the result files behind charts and reports. Each may be given as its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from sgg_d2.errors import InputError
from sgg_d2.formats.documents import read_json
from sgg_d2.formats.folder import is_dataset, read_split
from sgg_d2.formats.schema import Coordinate, Score
from sgg_d2.labels import TASKS
from sgg_d2.statistics import TrainingStatistics

METRICS, GRADIENTS, TUNING = "test_metrics.json", "gradients.json", "tuning.json"
REMEDIES = {
    METRICS: "Pass a finished run, its val_metrics.json, or the --output of `sgg-d2 evaluate`.",
    GRADIENTS: "Only a run trained with `MODEL.RELATION.GRADIENT_STATISTICS True` writes one.",
    TUNING: "Pass a bundle that `sgg-d2 tune` wrote.",
}

S = TypeVar("S")


class ZeroShot(Struct):
    source: str
    unseen_relations: int


class Protocol(Struct):
    name: str | None = None
    task: str | None = None
    split: str | None = None
    images: int | None = None
    images_with_relations: int | None = None
    graph_constraint: str | None = None
    averaging: str | None = None
    iou: float | None = None
    relation_nms: str | None = None
    zero_shot: ZeroShot | None = None
    head_predicates: list[str] | None = None
    training_counts: dict[str, Annotated[int, Meta(ge=0)]] | None = None


class Metrics(Struct):
    protocol: Protocol
    recalls: dict[str, Score] = field(name="per_predicate_R@100", default_factory=dict)


@dataclass(frozen=True)
class Result:
    """A metrics file: its percentages by name, R@100 by predicate, and how they were scored."""

    scores: dict[str, float]
    recalls: dict[str, float]
    protocol: Protocol


class Level(Struct):
    ratio: list[Score | None]
    probability: list[Score | None]


class Gradients(Struct):
    predicates: Annotated[list[str], Meta(min_length=1)]
    head_predicates: list[str]
    levels: Annotated[dict[str, Level], Meta(min_length=1)]

    def __post_init__(self) -> None:
        for name, level in self.levels.items():
            if not len(level.ratio) == len(level.probability) == len(self.predicates):
                raise ValueError(f"level {name!r} needs one ratio and probability per predicate")


class Trial(Struct):
    alphas: list[Coordinate]
    recall: Score = field(name="R@100")
    mean_recall: Score = field(name="mR@100")
    mean_of_both: Score = field(name="MR@100")


class Tuning(Struct):
    levels: Annotated[list[str], Meta(min_length=1)]
    chosen: list[Coordinate]
    grid: list[Trial]

    def __post_init__(self) -> None:
        if {len(self.chosen), *(len(trial.alphas) for trial in self.grid)} != {len(self.levels)}:
            raise ValueError("`chosen` and every row need one alpha per level")
        if not self.sweep:
            raise ValueError("no row varies the first alpha alone")

    @property
    def sweep(self) -> list[Trial]:
        """The rows in which only the first alpha is in use, by rising alpha."""
        alone = (trial for trial in self.grid if not any(trial.alphas[1:]))
        return sorted(alone, key=lambda trial: trial.alphas[0])


@dataclass(frozen=True)
class Histogram:
    """Training samples by class name, what those classes are, and their head if there is one."""

    counts: dict[str, int]
    noun: str
    head: list[str] | None


def _read(path: Path, name: str, kind: type[S]) -> S:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if path.is_dir():
        if not (path / name).is_file():
            raise InputError(f"{path}: there is no {name} here. {REMEDIES[name]}")
        path /= name
    content = read_json(path)
    try:
        return msgspec.convert(content, kind)
    except ValueError as error:
        raise InputError(f"{path}: not a usable {name} ({error}). {REMEDIES[name]}") from None


def read_recalls(path: Path) -> Metrics:
    metrics = _read(path, METRICS, Metrics)
    if not metrics.recalls:
        raise InputError(
            f"{path}: there is no per_predicate_R@100. Evaluate on a split that has relations."
        )
    return metrics


def read_result(path: Path) -> Result:
    metrics = _read(path, METRICS, Metrics)
    entries = _read(path, METRICS, dict).items()
    scores = {key: value for key, value in entries if type(value) in (int, float)}
    return Result(scores, metrics.recalls, metrics.protocol)


def read_gradients(path: Path) -> Gradients:
    return _read(path, GRADIENTS, Gradients)


def read_tuning(path: Path) -> Tuning:
    return _read(path, TUNING, Tuning)


def read_histogram(path: Path, of: str = "predicates") -> Histogram:
    """Count a dataset folder's training split, or take the counts that a result records."""
    if is_dataset(path):
        split, _ = read_split(path, "train", need_relations=of == "predicates")
    elif path.is_dir() and not (path / METRICS).is_file():
        raise InputError(
            f"{path}: there is neither a train.json nor a {METRICS} here. Pass a dataset folder, "
            "a finished run or a metrics file."
        )
    else:
        return _recorded_histogram(path, of)
    statistics = TrainingStatistics(split.images, split.vocabulary)
    classes = statistics.objects if of == "objects" else statistics.predicates
    if not classes.counts.any():
        raise InputError(f"{path}: the training split has no {of} to count. Annotate some.")
    if of == "objects":
        return Histogram(classes.by_name(), "object classes", None)
    is_tail = classes.is_tail()
    head = [classes.names[index] for index in classes.ranked if not is_tail[index]]
    return Histogram(classes.by_name(), "predicates", head)


def _recorded_histogram(path: Path, of: str) -> Histogram:
    protocol = _read(path, METRICS, Metrics).protocol
    of_predicates = protocol.task in TASKS
    if of_predicates and of == "objects":
        raise InputError(f"{path} counts only predicates. For objects, pass the dataset folder.")
    if not any((counts := protocol.training_counts or {}).values()):
        raise InputError(
            f"{path}: there are no training counts. Pass the dataset folder, or evaluate again "
            "with --train."
        )
    return Histogram(counts, "predicates" if of_predicates else "classes", protocol.head_predicates)
