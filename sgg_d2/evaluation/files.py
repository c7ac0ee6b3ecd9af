"""Score a prediction file against an annotation file, one line at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from sgg_d2.errors import InputError, abridged
from sgg_d2.evaluation.matching import IOU_THRESHOLD, Prediction, ranked_rows
from sgg_d2.evaluation.open_images import PROTOCOLS
from sgg_d2.formats.annotations import Annotations, read_annotations
from sgg_d2.formats.predictions import Record, read_records
from sgg_d2.formats.schema import Id
from sgg_d2.labels import ImageLabels, Vocabulary, box_iou, clean_name
from sgg_d2.statistics import TrainingStatistics


@dataclass(frozen=True)
class GroundTruth:
    """An annotation file, with the further names and the statistics of a training file if any."""

    annotations: Annotations
    vocabulary: Vocabulary
    statistics: TrainingStatistics | None

    @classmethod
    def read(cls, annotations: Path, train: Path | None = None) -> Self:
        truth = read_annotations(annotations)
        if train is None:
            return cls(truth, truth.vocabulary, None)
        seen = read_annotations(train)
        vocabulary = truth.vocabulary | seen.vocabulary
        statistics = TrainingStatistics(seen.reindexed(vocabulary).images, vocabulary)
        return cls(truth, vocabulary, statistics)

    @cached_property
    def _by_id(self) -> dict[str, ImageLabels]:
        return {str(image.image_id): image for image in self.annotations.images}

    @cached_property
    def _by_name(self) -> dict[str, list[ImageLabels]]:
        images = defaultdict(list)
        for image in self.annotations.images:
            images[_spelled(image.file_name)].append(image)
        return dict(images)

    def _find(self, image_id: Id | None, file_name: str | None) -> ImageLabels | None:
        if image_id is not None:
            return self._by_id.get(str(image_id))
        images = self._by_name.get(_spelled(str(file_name)), [])
        if len(images) > 1:
            raise InputError(
                f"{self.annotations.path}: images {images[0].image_id} and {images[1].image_id} "
                f"are both named {file_name}. Tell them apart by image_id."
            )
        return images[0] if images else None

    def image(self, id_or_name: Id) -> ImageLabels:
        """Return the image with that id or, failing any, with that file name."""
        key = str(id_or_name).strip()
        if image := self._find(key, None) or self._find(None, key):
            return image
        raise InputError(
            f"{self.annotations.path} has no image whose id or file_name is {key!r}. Its file "
            f"names are {abridged(list(self._by_name), 3)}."
        )

    def read_predictions(
        self, path: Path, task: str
    ) -> Iterator[tuple[str, ImageLabels | None, Prediction]]:
        """Yield each graph after its place and its image.

        An unannotated image gives None and an empty graph. A record with an `error` gives nothing.
        """
        listed, seen = self.annotations.vocabulary.predicates, set()
        for where, record in read_records(path):
            image = self._find(record.image_id, record.file_name)
            if image is None:
                yield where, None, Prediction.empty()
            elif record.error is None:
                if image.image_id in seen:
                    raise InputError(
                        f"{where}: image {image.image_id} appears twice. Keep one record."
                    )
                seen.add(image.image_id)
                with _located(where, image):
                    prediction = _to_prediction(record, image, task, self.vocabulary, listed)
                yield where, image, prediction
        if not seen:
            raise InputError(
                f"{path}: no graph has the image_id or file_name of an image in "
                f"{self.annotations.path}. Check that the two files are of the same split."
            )


def evaluate_files(
    annotations: Path,
    predictions: Path,
    task: str,
    train: Path | None = None,
    *,
    protocol: str = "vg",
    zero_shot_file: Path | None = None,
) -> dict[str, Any]:
    """Return the report. An image without a graph scores zero, and its `protocol` names it."""
    truth = GroundTruth.read(annotations, train)
    metrics = PROTOCOLS[protocol](
        task,
        truth.vocabulary,
        statistics=truth.statistics,
        listed_predicates=truth.annotations.vocabulary.predicates,
        zero_shot_file=zero_shot_file,
    )
    waiting, unannotated = {image.image_id: image for image in truth.annotations.images}, 0
    for where, image, prediction in truth.read_predictions(predictions, task):
        if image is None:
            unannotated += 1
        else:
            del waiting[image.image_id]
            with _located(where, image):
                metrics.add(prediction, image)
    for image in waiting.values():
        metrics.add_missing(image)

    report = metrics.report(split=annotations.name)
    report["protocol"]["predictions_without_annotation"] = unannotated
    return report


def _spelled(file_name: str) -> str:
    return clean_name(file_name).replace("\\", "/").removeprefix("./")


@contextmanager
def _located(where: str, image: ImageLabels) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where} (image {image.image_id}): {error}") from None


def _to_prediction(
    record: Record, truth: ImageLabels, task: str, vocabulary: Vocabulary, listed: tuple[str, ...]
) -> Prediction:
    size = record.width or truth.width, record.height or truth.height
    if size != (truth.width, truth.height):
        raise InputError(
            f"its boxes are in an image of {size[0]:g}x{size[1]:g}, but the annotated one is "
            f"{truth.width}x{truth.height}. Scale them, or check that the files are of one split."
        )
    objects, rows = record.objects or [], record.relations or []
    boxes = np.array([item.box for item in objects]).reshape(-1, 4)
    if (boxes[:, 2:] < boxes[:, :2] - 1).any():
        raise InputError("a box ends before it starts. Boxes are [x1, y1, x2, y2].")
    classes = _indices((item.label for item in objects), vocabulary.object_index, "categories")
    scores = np.array([item.score for item in objects])

    names = (row.predicate for row in rows)
    predicates = _indices(names, vocabulary.predicate_index, "rel_categories")
    pairs = np.array([(row.subject, row.object) for row in rows], np.int64).reshape(-1, 2)
    firsts: dict[Any, int] = {}  # a copy of a detection must not give its pairs a second try
    same = [firsts.setdefault((x.box, x.label), index) for index, x in enumerate(objects)]
    best = ranked_rows(
        np.array(same, int)[pairs] if task == "sgdet" else pairs,
        np.array([row.score for row in rows]),
    )
    pairs, predicates = pairs[best], predicates[best]

    probs = None
    given = [rows[index].predicate_scores for index in best]
    if given and None not in given:
        foreground = listed[1:] if record.predicates is None else record.predicates
        if wrong := {len(values or ()) for values in given} - {len(foreground) + 1}:
            if record.predicates is None or wrong != {len(foreground)}:
                raise InputError(
                    f"predicate_scores has {max(wrong)} values. It needs the background's, then "
                    "one for each predicate."
                )
            foreground = foreground[1:]  # the names begin with the background's
        columns = _indices(foreground, vocabulary.predicate_index, "rel_categories")
        probs = np.zeros((len(given), len(vocabulary.predicates)))
        values = np.fromiter(chain.from_iterable(filter(None, given)), float)
        probs[:, columns] = values.reshape(len(given), -1)[:, 1:]

    if task != "sgdet" and objects:
        order = _annotation_order(boxes, classes, truth, task)
        boxes, classes, scores = boxes[order], classes[order], scores[order]
        pairs = order.argsort()[pairs]
    return Prediction(boxes, classes, scores, np.c_[pairs, predicates], probs, record.relation_nms)


def _indices(names: Iterable[str], index: dict[str, int], key: str) -> np.ndarray:
    try:
        return np.array([index[name if name in index else clean_name(name)] for name in names], int)
    except KeyError as error:
        raise InputError(
            f"{error} is not among the annotations' {key}. Correct the name, add it there, or "
            "pass the --train file that lists it. The ready model keeps to the annotations' "
            "predicates if it predicts with --boxes."
        ) from None


def _annotation_order(
    boxes: np.ndarray, classes: np.ndarray, truth: ImageLabels, task: str
) -> np.ndarray:
    """Return the predicted object that stands for each annotation: by box, else by position."""
    if len(boxes) != len(truth.boxes):
        raise InputError(
            f"it has {len(boxes)} objects, but {task} needs the {len(truth.boxes)} annotated ones. "
            "Predict with --boxes, or evaluate with --task sgdet."
        )
    in_order = np.arange(len(boxes))
    if np.allclose(boxes, truth.boxes, atol=0.01):
        return in_order
    theirs, ours = np.lexsort((classes, *boxes.T)), np.lexsort((truth.classes, *truth.boxes.T))
    if np.allclose(boxes[theirs], truth.boxes[ours], atol=0.01):
        return theirs[ours.argsort()]
    if task == "predcls" and (box_iou(boxes, truth.boxes).diagonal() < IOU_THRESHOLD).any():
        raise InputError(
            "its boxes are not the annotated ones, which predcls would take them for. Predict "
            "with --boxes, or evaluate with --task sgdet."
        )
    return in_order
