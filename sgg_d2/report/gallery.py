"""Choose the gallery's photos, and set each run's verdicts on their annotated relations."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from sgg_d2.analysis.comparison import Comparison, Verdict, in_turn
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.report.judging import Judgement
from sgg_d2.report.overlay import Overlay
from sgg_d2.report.runs import Run, last_part
from sgg_d2.report.splits import Split

FRAME = 480, 400  # Every photo is scaled to fit it.
JPEG_QUALITY = 70
MAX_RELATIONS = 10  # on a photo
OUTCOMES = {
    Verdict.HEAD: "hit",
    Verdict.TAIL: "hit",
    Verdict.WRONG: "wrong",
    Verdict.MISSED: "absent",
}

Relation = tuple[int, int, str]  # subject, object and predicate


@dataclass(frozen=True)
class Row:
    """An annotated relation and its outcome. `number` is its arrow's, from 1, in every graph."""

    number: int
    subject: int
    object: int
    predicate: str
    outcome: str
    remark: str


@dataclass(frozen=True)
class Graph:
    run: Run
    comparison: Comparison
    rows: list[Row]


@dataclass(frozen=True)
class Photo:
    """A small copy of an image, the N objects' names, and a graph for each run."""

    name: str
    jpeg: bytes
    size: tuple[int, int]
    objects: list[str]
    overlay: Overlay
    graphs: list[Graph]


def gallery_of(judgements: Sequence[Judgement], limit: int) -> list[Photo]:
    """Return at most `limit` photos, which the datasets share evenly."""
    by_data = defaultdict(list)
    for judgement in judgements:
        # Another layout of the same data names its photos otherwise.
        by_data[judgement.split.digest, judgement.split.related[0].file_name].append(judgement)
    datasets = list(by_data.values())
    queues = [[(index, image) for image in _varied(runs[0])] for index, runs in enumerate(datasets)]
    chosen = sorted(in_turn(queues)[:limit], key=lambda each: each[0])
    return [_photo(image, datasets[index]) for index, image in chosen]


def _varied(judgement: Judgement) -> list[ImageLabels]:
    """Order the images so that the first few cover many predicates. Outcomes have no say."""
    split = judgement.split
    images = [image for image in split.related if image.file_name in judgement.comparisons]
    by_predicate = defaultdict(list)
    for image in images:
        for name in dict.fromkeys(name for _, _, name in _relations(image, split)):
            by_predicate[name].append(image)
    ordered: dict[str, ImageLabels] = {}
    shown: Counter[str] = Counter()
    while by_predicate:
        name = min(by_predicate, key=lambda name: (shown[name], -split.counts[name]))
        image = by_predicate[name].pop()
        if not by_predicate[name]:
            del by_predicate[name]
        if image.file_name not in ordered:
            ordered[image.file_name] = image
            shown.update({name for _, _, name in _relations(image, split)})
    return list(ordered.values())


def _relations(image: ImageLabels, split: Split) -> list[Relation]:
    """Return those to draw: from each predicate in turn, rarest first."""
    names = split.annotations.vocabulary.predicates
    by_predicate = defaultdict(list)
    for subject, object_, predicate in dict.fromkeys(map(tuple, image.relations.tolist())):
        by_predicate[names[predicate]].append((subject, object_, names[predicate]))
    queues = (by_predicate[name] for name in sorted(by_predicate, key=split.counts.__getitem__))
    return sorted(in_turn(queues)[:MAX_RELATIONS])


def _photo(image: ImageLabels, judgements: Sequence[Judgement]) -> Photo:
    split = judgements[0].split
    scale = min(FRAME[0] / image.width, FRAME[1] / image.height)
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    small = Image.fromarray(split.source(image).read()).resize(size, reducing_gap=3)
    small.save(file := BytesIO(), "JPEG", quality=JPEG_QUALITY, optimize=True)

    relations = _relations(image, split)
    objects = np.take(split.annotations.vocabulary.objects, image.classes).tolist()
    overlay = Overlay.of(scale * image.boxes, objects, [row[:2] for row in relations], size)
    graphs = [
        Graph(each.run, comparison, _rows(comparison, each.vocabulary, relations))
        for each in judgements
        if (comparison := each.comparisons.get(image.file_name))
    ]
    return Photo(last_part(image.file_name), file.getvalue(), size, objects, overlay, graphs)


def _rows(comparison: Comparison, names: Vocabulary, relations: list[Relation]) -> list[Row]:
    edges = {(e.subject, e.object, names.predicates[e.predicate]): e for e in comparison.edges}
    hits = {key[:2]: key[2] for key, edge in edges.items() if OUTCOMES[edge.verdict] == "hit"}
    rows = []
    for number, relation in enumerate(relations, 1):
        if (edge := edges.get(relation)) is None:  # its predicate was withheld from this run
            continue
        lost = [comparison.lost[end] for end in relation[:2] if end in comparison.lost]
        if edge.mistaken_for is not None:
            remark = f"→ {names.predicates[edge.mistaken_for]}"
        elif edge.verdict is not Verdict.MISSED:
            remark = f"rank {edge.rank + 1:.0f}"
        elif relation[:2] in hits:
            remark = f"→ {hits[relation[:2]]}, also true"
        elif lost:
            remark = "not detected" if lost[0] is None else f"seen as {names.objects[lost[0]]}"
        else:
            remark = "not predicted"
        rows.append(Row(number, *relation, OUTCOMES[edge.verdict], remark))
    return rows
