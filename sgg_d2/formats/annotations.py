"""Read and check one COCO-with-relations file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.schema import Box, Id
from sgg_d2.labels import BACKGROUND, ImageLabels, Vocabulary


class _Record(Struct):
    id: Id


class NameRecord(_Record):
    name: Annotated[str, Meta(pattern=r"\S")]


class ImageRecord(_Record):
    file_name: str
    width: Annotated[int, Meta(gt=0)]
    height: Annotated[int, Meta(gt=0)]


class _Object(_Record):
    image_id: Id
    category_id: Id
    bbox: Box


class _Relation(Struct):
    subject_id: Id
    object_id: Id
    predicate_id: Id
    image_id: Id | None = None


S = TypeVar("S", bound=Struct)
R = TypeVar("R", bound=_Record)


class AnnotationError(InputError):
    """Every fault found in a dataset. The message shows the first few."""

    def __init__(self, faults: list[str]):
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        listed = abridged(self.faults, 20, "\n  ")
        return (
            f"the data has {len(self.faults)} fault(s):\n  {listed}\n"
            "Correct or remove those records; `sgg-d2 check-data` lists them all."
        )


@dataclass(frozen=True)
class Annotations:
    """A file's images, with its classes and predicates in the order of their ids."""

    path: Path
    vocabulary: Vocabulary
    images: list[ImageLabels]

    def reindexed(self, vocabulary: Vocabulary) -> Self:
        """Renumber by name into a model's `vocabulary`, which must hold every name in use."""
        own = self.vocabulary
        unknown = {own.objects[c] for image in self.images for c in image.classes}
        unknown -= set(vocabulary.objects)
        used = {own.predicates[p] for image in self.images for p in image.relations[:, 2]}
        if unknown := unknown | (used - set(vocabulary.predicates)):
            raise InputError(
                f"{self.path}: the model does not know {abridged(sorted(map(repr, unknown)))}. "
                "Rename or remove them, or fine-tune the model with `sgg-d2 train --from`."
            )
        classes = np.array([vocabulary.object_index.get(name, -1) for name in own.objects], int)
        predicates = np.array([vocabulary.predicate_index.get(name, -1) for name in own.predicates])
        images = [
            replace(
                image,
                classes=classes[image.classes],
                relations=np.c_[image.relations[:, :2], predicates[image.relations[:, 2]]],
            )
            for image in self.images
        ]
        return replace(self, vocabulary=vocabulary, images=images)


def read_annotations(path: Path, *, need_relations: bool = True) -> Annotations:
    """Read a file whole, or raise an error that lists every faulty record in it."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). Save or export it again.") from None
    if isinstance(content, list) and not need_relations:
        raise InputError(
            f"{path} is a list, as COCO results are, and so names no image or class. Add "
            "--coco FILE, the annotation file whose ids it uses."
        )
    relation_lists = ["rel_categories", "rel_annotations"] if need_relations else []
    for key in ["images", "categories", "annotations", *relation_lists]:
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise InputError(
                f"{path}: there is no {key!r} list. An annotation file is COCO's JSON plus the "
                "lists 'rel_categories' and 'rel_annotations'."
            )
    return _Reader(path, content).read()


class _Reader:
    """Joins a file's lists by id, collecting faults instead of stopping at the first.

    Ids are compared as text, because tools write both 7 and "7".
    """

    def __init__(self, path: Path, content: dict[str, Any]):
        self.path = path
        self.content = content
        self.faults: list[str] = []

    def read(self) -> Annotations:
        images = self.by_id("images", ImageRecord)
        classes, predicates = self.names("categories"), self.names("rel_categories")
        vocabulary = Vocabulary.of(classes.values(), predicates.values())

        objects: dict[str, list[tuple[float, ...]]] = {key: [] for key in images}
        places: dict[str, tuple[str, int]] = {}  # annotation id -> image id, index in the image
        for key, item in self.by_id("annotations", _Object).items():
            image, category = str(item.image_id), str(item.category_id)
            where = f"annotation {key} of image {image}"
            x, y, width, height = item.bbox
            if image not in images:
                self.fault(where, "that image is not in 'images'")
            elif category not in classes:
                self.fault(where, f"category_id {category} is not in 'categories'")
            elif width < 0 or height < 0:
                self.fault(where, f"bbox {list(item.bbox)} has a negative size; use [x, y, w, h]")
            else:
                places[key] = image, len(objects[image])
                index = vocabulary.object_index[classes[category]]
                objects[image].append((x, y, x + width, y + height, index))

        relations: dict[str, list[tuple[int, int, int]]] = {key: [] for key in images}
        for where, row in self.records("rel_annotations", _Relation):
            ends = [places.get(str(row.subject_id)), places.get(str(row.object_id))]
            subject, object_ = ends
            if subject is None or object_ is None:
                end = f"object_id {row.object_id}" if subject else f"subject_id {row.subject_id}"
                self.fault(where, f"{end} is not the id of a valid annotation")
            elif object_[0] != subject[0] or str(row.image_id) not in (subject[0], "None"):
                self.fault(where, f"its boxes are in images {subject[0]} and {object_[0]}")
            elif str(row.predicate_id) not in predicates:
                self.fault(where, f"predicate_id {row.predicate_id} is not in 'rel_categories'")
            else:
                index = vocabulary.predicate_index[predicates[str(row.predicate_id)]]
                relations[subject[0]].append((subject[1], object_[1], index))

        if self.faults:
            raise AnnotationError(self.faults)
        labels = [_labels(image, objects[key], relations[key]) for key, image in images.items()]
        return Annotations(self.path, vocabulary, labels)

    def fault(self, where: str, cause: str) -> None:
        self.faults.append(f"{self.path}: {where}: {cause}")

    def records(self, key: str, kind: type[S]) -> Iterator[tuple[str, S]]:
        """Yield each well-formed record of a list, after a phrase that locates it."""
        items = self.content.pop(key, None)
        for position, item in enumerate(items if isinstance(items, list) else []):
            items[position] = None  # so that the file is never held twice
            ids = [f"{k} {item[k]}" for k in ("id", "image_id") if type(item) is dict and k in item]
            where = f"{key}[{position}]" + (f" ({', '.join(ids)})" if ids else "")
            try:
                yield where, msgspec.convert(item, kind, strict=False)
            except msgspec.ValidationError as error:
                self.fault(where, str(error))

    def by_id(self, key: str, kind: type[R]) -> dict[str, R]:
        found: dict[str, R] = {}
        for where, record in self.records(key, kind):
            if found.setdefault(str(record.id), record) is not record:
                self.fault(where, "an earlier record has the same id")
        return found

    def names(self, key: str) -> dict[str, str]:
        """Return id -> name, in the order of the ids. A listed background is no class."""
        records = self.by_id(key, NameRecord)
        ids = sorted(records, key=lambda text: (len(text), text))  # numeric order, for numbers
        return {id_: name for id_ in ids if (name := records[id_].name.strip()) != BACKGROUND}


def _labels(
    image: ImageRecord, objects: list[tuple[float, ...]], relations: list[tuple[int, int, int]]
) -> ImageLabels:
    rows = np.array(objects, np.float64).reshape(-1, 5)
    return ImageLabels(
        image_id=image.id,
        file_name=image.file_name.replace("\\", "/"),
        width=image.width,
        height=image.height,
        boxes=rows[:, :4],
        classes=rows[:, 4].astype(np.int64),
        relations=np.array(relations, np.int64).reshape(-1, 3),
    )
