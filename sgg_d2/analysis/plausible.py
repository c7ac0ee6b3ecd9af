"""A file of relations that the annotations lack, but that a person accepts."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct

from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation.files import GroundTruth
from sgg_d2.formats.documents import read_json
from sgg_d2.formats.schema import Id

EXAMPLE = '[{"image": 7, "subject": 0, "object": 2, "predicate": "next to"}]'


class _Entry(Struct):
    image: Id
    subject: int
    object: int
    predicate: str


def read_plausible(path: Path, truth: GroundTruth) -> dict[Id, list[tuple[int, int, int]]]:
    """Return, by image id, rows of subject index, object index and predicate."""
    content = read_json(path)
    try:
        entries = msgspec.convert(content, list[_Entry], strict=False)
    except ValueError as error:
        raise InputError(
            f"{path}: not a JSON list of relations ({error}). Write it like {EXAMPLE}."
        ) from None
    rows = defaultdict(list)
    for number, entry in enumerate(entries, start=1):
        try:
            image = truth.image(entry.image)
            ends = entry.subject, entry.object
            if min(ends) < 0 or max(ends) >= len(image.boxes):
                raise InputError(
                    f"it joins objects {entry.subject} and {entry.object}, but {image.file_name} "
                    f"has {len(image.boxes)}, numbered from 0. Use the numbers in its drawing."
                )
            name = entry.predicate.strip()
            if not (predicate := truth.vocabulary.predicate_index.get(name)):
                raise unknown_name("predicate", name, truth.vocabulary.predicates[1:])
        except InputError as error:
            raise InputError(f"{path}, entry {number}: {error}") from None
        rows[image.image_id].append((*ends, predicate))
    return dict(rows)
