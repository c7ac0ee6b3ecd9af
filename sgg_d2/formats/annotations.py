"""Read and check one COCO-with-relations file."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.documents import read_json
from sgg_d2.formats.schema import Box, Id
from sgg_d2.labels import BACKGROUND, ImageLabels, Vocabulary, clean_name
from sgg_d2.limits import MAX_OBJECTS, MAX_RELATIONS, too_many_objects

Side = Annotated[int, Meta(gt=0, le=10**9)]


class _Record(Struct, gc=False):
    id: Id


class NameRecord(_Record):
    name: Annotated[str, Meta(pattern=r"\S")]


class ImageRecord(_Record):
    file_name: str
    width: Side
    height: Side


class _Object(_Record):
    image_id: Id
    category_id: Id
    bbox: Box


class _Relation(Struct, gc=False):
    subject_id: Id
    object_id: Id
    predicate_id: Id
    image_id: Id | None = None
    id: Any = None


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
    annotations, faults = read_with_faults(path, need_relations=need_relations)
    if faults:
        raise AnnotationError(faults)
    return annotations


def read_with_faults(path: Path, *, need_relations: bool = True) -> tuple[Annotations, list[str]]:
    """Return what is sound in a file, and a line for each record that is not."""
    content = read_json(path, _compact)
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
    reader = _Reader(path, content)
    return reader.read(), reader.faults


def _compact(item: dict[str, Any]) -> Any:
    """Shed a sound record's dict and extra fields as it is parsed. They are most of a file."""
    if kind := _Relation if "subject_id" in item else _Object if "bbox" in item else None:
        with suppress(ValueError):
            return msgspec.convert(item, kind, strict=False)
    return item


class _Reader:
    """Joins a file's lists by id, collecting faults instead of stopping at the first.

    Ids are compared as text, because tools write both 7 and "7".
    """

    def __init__(self, path: Path, content: dict[str, Any]):
        self.path, self.content, self.faults = path, content, list[str]()
        self.images: dict[str, ImageRecord] = {}  # which its own faults look up
        self.images = self.by_id("images", ImageRecord)
        self.classes, self.predicates = self.names("categories"), self.names("rel_categories")
        self.vocabulary = Vocabulary.of(self.classes.values(), self.predicates.values())
        # By image: five numbers an object, and three a relation.
        self.objects = {key: array("d") for key in self.images}
        self.relations = {key: array("q") for key in self.images}
        # By annotation id: its image and its index there, or None if it is faulty.
        self.places: dict[str, tuple[ImageRecord, int] | None] = {}

    def read(self) -> Annotations:
        for position, item in self.records("annotations", _Object):
            if cause := self.add_object(item):
                self.fault("annotations", position, item, cause)
        for position, row in self.records("rel_annotations", _Relation):
            if cause := self.add_relation(row):
                self.fault("rel_annotations", position, row, cause)
        images = [self.labels(key, image) for key, image in self.images.items()]
        if cause := _other_box_format(images):
            self.faults.append(f"{self.path}: {cause}. A bbox is [x, y, width, height] in pixels")
        return Annotations(self.path, self.vocabulary, images)

    def add_object(self, item: _Object) -> str | None:
        key, image, category = str(item.id), str(item.image_id), str(item.category_id)
        x, y, width, height = item.bbox
        if key in self.places:
            return "an earlier record has the same id"
        self.places[key] = None
        if image not in self.images:
            return "that image is not among the valid 'images'"
        if category not in self.classes:
            return f"category_id {category} is not in 'categories'"
        if width < 0 or height < 0:
            return f"bbox {list(item.bbox)} has a negative size; use [x, y, w, h]"
        self.places[key] = self.images[image], len(self.objects[image]) // 5
        index = self.vocabulary.object_index[self.classes[category]]
        self.objects[image].extend((x, y, x + width, y + height, index))
        return None

    def add_relation(self, row: _Relation) -> str | None:
        subject, object_ = self.places.get(str(row.subject_id)), self.places.get(str(row.object_id))
        if known := subject or object_:  # so that a fault can name the image
            row.image_id = known[0].id if row.image_id is None else row.image_id
        if subject is None or object_ is None:
            end = f"object_id {row.object_id}" if subject else f"subject_id {row.subject_id}"
            return f"{end} is not the id of a valid annotation"
        if object_[0] is not subject[0] or (image := str(subject[0].id)) != str(row.image_id):
            return f"its boxes are in images {subject[0].id} and {object_[0].id}"
        if (name := self.predicates.get(str(row.predicate_id))) is None:
            return f"predicate_id {row.predicate_id} is not in 'rel_categories'"
        self.relations[image].extend(
            (subject[1], object_[1], self.vocabulary.predicate_index[name])
        )
        return None

    def labels(self, key: str, image: ImageRecord) -> ImageLabels:
        rows = np.array(self.objects.pop(key)).reshape(-1, 5)
        relations = np.array(self.relations.pop(key)).reshape(-1, 3)
        if len(rows) > MAX_OBJECTS:
            self.faults.append(f"{self.path}: image {key}: {too_many_objects(len(rows))}")
        if len(relations) > MAX_RELATIONS:
            self.faults.append(
                f"{self.path}: image {key}: it has {len(relations):,} relations, and the limit is "
                f"{MAX_RELATIONS:,}"
            )
        name, classes = image.file_name.replace("\\", "/"), rows[:, 4].astype(np.int64)
        return ImageLabels(
            image.id, name, image.width, image.height, rows[:, :4], classes, relations
        )

    def fault(self, key: str, position: int, record: Any, cause: str) -> None:
        fields = msgspec.structs.asdict(record) if isinstance(record, Struct) else record
        fields = fields if isinstance(fields, dict) else {}
        if image := self.images.get(str(fields["image_id"])) if "image_id" in fields else None:
            fields = fields | {"file_name": image.file_name}
        named = ("id", "image_id", "file_name")
        ids = ", ".join(f"{k} {fields[k]!s:.200}" for k in named if fields.get(k) is not None)
        self.faults.append(f"{self.path}: {key}[{position}]{f' ({ids})' if ids else ''}: {cause}")

    def records(self, key: str, kind: type[S]) -> Iterator[tuple[int, S]]:
        """Yield each well-formed record of a list, after its position."""
        items = self.content.pop(key, None)
        for position, item in enumerate(items if isinstance(items, list) else []):
            items[position] = None  # so that the file is never held twice
            try:
                yield (
                    position,
                    item if type(item) is kind else msgspec.convert(item, kind, strict=False),
                )
            except ValueError as error:
                is_bare = kind is NameRecord and isinstance(item, str)
                bare = f'{item!r} has no id, and might count from 0 or 1; write {{"id", "name"}}'
                self.fault(key, position, item, bare if is_bare else str(error))

    def by_id(self, key: str, kind: type[R]) -> dict[str, R]:
        found: dict[str, R] = {}
        for position, record in self.records(key, kind):
            if found.setdefault(str(record.id), record) is not record:
                self.fault(key, position, record, "an earlier record has the same id")
        return found

    def names(self, key: str) -> dict[str, str]:
        """Return id -> name, in the order of the ids. A listed background is no class."""
        records = self.by_id(key, NameRecord)
        ids = sorted(records, key=lambda text: (len(text), text))  # numeric order, for numbers
        return {id_: name for id_ in ids if (name := clean_name(records[id_].name)) != BACKGROUND}


def _other_box_format(images: list[ImageLabels]) -> str | None:
    """Say if the file's boxes make sense only as corners, or as shares of the image."""
    are_shares, are_corners, outside = True, True, 0
    for image in images:
        starts, sides = image.boxes[:, :2], image.boxes[:, 2:] - image.boxes[:, :2]
        size = np.array([image.width, image.height])
        are_shares &= bool((image.boxes <= 2).all() and (sides <= 1).all() and size.min() > 16)
        are_corners &= bool((starts <= sides).all() and (sides <= size + 1).all())
        outside += int((image.boxes[:, 2:] > 1.1 * size).any(axis=1).sum())
        if not (are_shares or are_corners):
            return None
    if are_shares and any(image.boxes.any() for image in images):
        return "no box is larger than a pixel, so they seem to be shares of the image"
    if are_corners and outside >= 3:
        return f"{outside} boxes reach far outside their images, and all would fit as corners"
    return None
