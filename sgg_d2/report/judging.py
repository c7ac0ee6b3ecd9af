"""Run a run's model on a sample of its split, and count what it gets wrong."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from tqdm import tqdm

from sgg_d2.analysis.comparison import Comparison, compare
from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.evaluation.metrics import KS, SceneGraphMetrics
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.report.runs import Run
from sgg_d2.report.splits import Split

TOP_K = KS[-1]  # that of the recall per predicate, so that the two agree


@dataclass(frozen=True)
class Confusion:
    """`count` of the `total` relations annotated as `true` were given `predicted` instead."""

    true: str
    predicted: str
    count: int
    total: int


@dataclass(frozen=True)
class Judgement:
    """
    Attributes:
        vocabulary: the model's, which numbers the comparisons.
        comparisons: by file name.
        unreadable: how many photos of the sample had to be left out.
        curve: its recalls at each balance, of which `balance` is the model's own.
    """

    run: Run
    split: Split
    vocabulary: Vocabulary
    comparisons: dict[str, Comparison]
    unreadable: int
    curve: list[dict[str, float]]
    balance: float

    @cached_property
    def totals(self) -> Counter[str]:
        """The distinct annotated relations of each predicate."""
        edges = (edge for each in self.comparisons.values() for edge in each.edges)
        return Counter(self.vocabulary.predicates[edge.predicate] for edge in edges)

    @cached_property
    def confusions(self) -> list[Confusion]:
        """Commonest first."""
        names = self.vocabulary.predicates
        counts = Counter(
            (names[edge.predicate], names[edge.mistaken_for])
            for comparison in self.comparisons.values()
            for edge in comparison.edges
            if edge.mistaken_for is not None
        )
        ranked = sorted(counts, key=lambda pair: (-counts[pair], pair))
        return [Confusion(*pair, counts[pair], self.totals[pair[0]]) for pair in ranked]


def judge(run: Run, split: Split, limit: int) -> Judgement:
    """Compare the model's graphs with the annotations of at most `limit` images."""
    require_detectron2()
    from sgg_d2.engine.balancing import AMOUNTS, BalanceCurve
    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.evaluation.evaluator import to_prediction

    precision = "auto" if run.settings.mixed_precision else "fp32"
    predictor = SceneGraphPredictor(run.folder / "model", precision=precision, top_k=None)
    vocabulary, task = predictor.vocabulary, predictor.task
    images = _renumbered(split, split.sample(limit), vocabulary)
    readable: list[ImageLabels] = []

    def inputs() -> Iterator[tuple[Any, ...]]:
        for image in tqdm(images, run.label, unit="photo", delay=2, mininterval=1):
            try:
                rgb = split.source(image).read()
            except InputError as error:
                tqdm.write(str(error), file=sys.stderr)
                continue
            readable.append(image)
            boxes, classes = image.given(task)
            labels = None if classes is None else [vocabulary.objects[c] for c in classes]
            yield rgb[:, :, ::-1], boxes, labels

    is_tail = np.zeros(len(vocabulary.predicates), bool)  # the page draws every hit alike
    comparisons, balance = {}, predictor.model.relation_head.balance
    listed = split.annotations.vocabulary.predicates
    metrics = partial(SceneGraphMetrics, task, vocabulary, listed_predicates=listed)
    curve = BalanceCurve(balance, metrics, AMOUNTS if len(balance.counts) else ())
    for index, graph in enumerate(predictor.stream(inputs())):
        image, prediction = readable[index], to_prediction(graph.select_relations(slice(TOP_K)))
        curve.add(graph, image)
        comparisons[image.file_name] = compare(prediction, image, task, is_tail, top_k=TOP_K)
    rows = curve.rows() if readable and len(balance.counts) else []
    unreadable = len(images) - len(readable)
    return Judgement(run, split, vocabulary, comparisons, unreadable, rows, balance.amount)


def _renumbered(split: Split, images: list[ImageLabels], model: Vocabulary) -> list[ImageLabels]:
    """Drop the predicates that were withheld from the model, as its evaluation did."""
    own = split.annotations.vocabulary
    known = np.isin(own.predicates, model.predicates)
    images = [replace(i, relations=i.relations[known[i.relations[:, 2]]]) for i in images]
    images = [image for image in images if len(image.relations)]
    return replace(split.annotations, images=images).reindexed(model).images
