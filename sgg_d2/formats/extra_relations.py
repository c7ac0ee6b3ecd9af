"""Extra training relations: JSON Lines, one relation a line, gzipped when the name ends in .gz."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from sgg_d2.errors import InputError, unknown_name
from sgg_d2.formats.lines import read_lines, write_lines
from sgg_d2.formats.schema import Id
from sgg_d2.labels import ImageLabels, Vocabulary, clean_name

S = TypeVar("S", bound=Struct)


class ExtraRelation(Struct):
    """`subject` and `object` number the image's annotations from 0, in their file's order."""

    image_id: Id
    subject: int
    object: int
    predicate: str


def read_rows(path: Path, kind: type[S]) -> Iterator[tuple[str, S]]:
    """Yield each line of a JSON Lines file as a `kind`, after its place. There must be one."""
    remedy = f"Each line must be a JSON object with {', '.join(kind.__struct_fields__)}."
    decoder, empty = msgspec.json.Decoder(kind, strict=False), True
    for where, line in read_lines(path):
        try:
            row = decoder.decode(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: {error}. {remedy}") from None
        empty = False
        yield where, row
    if empty:
        raise InputError(f"{path}: the file is empty. {remedy}")


def write_extra_relations(relations: Iterable[ExtraRelation], path: Path) -> None:
    write_lines(path, map(msgspec.json.encode, relations))


def with_extra_relations(
    images: Sequence[ImageLabels], vocabulary: Vocabulary, path: Path
) -> list[ImageLabels]:
    """Append a file's relations to the training images, except on pairs that they already relate.

    Call it before :meth:`ImageLabels.for_training`, which renumbers the objects.
    """
    sizes = {str(image.image_id): len(image.boxes) for image in images}
    predicates = {name: index for name, index in vocabulary.predicate_index.items() if index}
    extra: dict[str, list[int]] = defaultdict(list)
    for where, row in read_rows(path, ExtraRelation):
        key, name = str(row.image_id), clean_name(row.predicate)
        if (size := sizes.get(key)) is None:
            raise InputError(
                f"{where}: image {key} is not a training image. Remove the line, or make the file "
                "again from this dataset's training split."
            )
        for index in (row.subject, row.object):
            if not 0 <= index < size:
                raise InputError(
                    f"{where}: image {key} has no object {index}, only {size} object(s) numbered "
                    "from 0. Use places among the image's annotations, not their ids."
                )
        if row.subject == row.object:
            raise InputError(
                f"{where}: object {row.subject} is related to itself. Remove the line."
            )
        if name not in predicates:
            raise InputError(f"{where}: {unknown_name('predicate', name, predicates)}")
        extra[key] += row.subject, row.object, predicates[name]
    return [_appended(image, extra.get(str(image.image_id), [])) for image in images]


def _appended(image: ImageLabels, numbers: list[int]) -> ImageLabels:
    rows = np.array(numbers, np.int64).reshape(-1, 3)
    pair_key = [len(image.boxes), 1, 0]
    annotated = np.isin(rows @ pair_key, image.relations @ pair_key)
    return replace(image, relations=np.concatenate([image.relations, rows[~annotated]]))
