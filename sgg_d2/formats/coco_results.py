"""A detector's COCO results file, whose ids are those of a second, COCO annotation file."""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import ImageRecord, NameRecord
from sgg_d2.formats.documents import read_json
from sgg_d2.formats.schema import Box, Id
from sgg_d2.formats.sources import Source
from sgg_d2.labels import clean_name
from sgg_d2.limits import MAX_OBJECTS, too_many_objects

T = TypeVar("T")


class _Detection(Struct):
    image_id: Id
    category_id: Id
    bbox: Box
    score: Annotated[float, Meta(ge=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        if min(self.bbox[2:]) < 0:
            raise ValueError("bbox has a negative size; use [x, y, w, h]")


class _Index(Struct):
    images: list[ImageRecord]
    categories: list[NameRecord]


def _read(path: Path, kind: type[T], description: str) -> T:
    content = read_json(path)
    try:
        return msgspec.convert(content, kind, strict=False)
    except ValueError as error:
        raise InputError(f"{path}: not {description} ({error}).") from None


def detected_sources(folder: Path, results: Path, index_file: Path, task: str) -> list[Source]:
    """List the images of `index_file`, each with what `task` is given of its detections."""
    index = _read(index_file, _Index, "a COCO file with `images` and `categories`")
    names = {str(category.id): clean_name(category.name) for category in index.categories}
    found: dict[str, list[_Detection]] = {str(image.id): [] for image in index.images}
    if (len(names), len(found)) != (len(index.categories), len(index.images)):
        raise InputError(f"{index_file}: two images, or two categories, have the same id.")
    for position, row in enumerate(_read(results, list[_Detection], "a list of COCO results")):
        for key, known in (("image_id", found), ("category_id", names)):
            if str(getattr(row, key)) not in known:
                raise InputError(
                    f"{results}: result {position} has the {key} {getattr(row, key)}, which "
                    f"{index_file} lacks. Pass the file that the detector was run on."
                )
        found[str(row.image_id)].append(row)

    sources = []
    for image in index.images:
        rows, name = found[str(image.id)], image.file_name.replace("\\", "/")
        if len(rows) > MAX_OBJECTS:
            raise InputError(f"{results}: image {image.id}: {too_many_objects(len(rows))}.")
        boxes = np.array([row.bbox for row in rows], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = [names[str(row.category_id)] for row in rows]
        source = Source(folder / name, name, image.id, (image.width, image.height))
        sources.append(source.given(task, boxes, labels, [row.score for row in rows]))
    return sources
