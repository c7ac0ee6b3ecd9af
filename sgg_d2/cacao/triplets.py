"""What the generator learns from: caption triplets, or the training split's own."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.extra_relations import read_rows

_Text = Annotated[str, Meta(pattern=r"\S")]


class _Line(Struct):
    file_name: _Text
    subject: _Text
    predicate: _Text
    object: _Text


class Query(NamedTuple):
    """All that the generator sees of a pair. Boxes are no part of it."""

    photo: Path
    subject: str
    object: str


class Triplet(NamedTuple):
    query: Query
    predicate: str


def annotated_triplets(annotations: Annotations, image_root: Path) -> list[Triplet]:
    objects, predicates = annotations.vocabulary.objects, annotations.vocabulary.predicates
    return [
        Triplet(Query(image_root / image.file_name, objects[s], objects[o]), predicates[p])
        for image in annotations.images
        for s, o, p in image.for_training().triplets
    ]


def read_caption_triplets(path: Path) -> list[Triplet]:
    """Read JSON Lines whose photos are named relative to the file."""
    triplets = []
    for where, line in read_rows(path, _Line):
        photo = path.parent / line.file_name.replace("\\", "/")
        if not photo.is_file():
            raise InputError(
                f"{where}: there is no photo {photo}. Give its path from {path.name}'s folder."
            )
        subject, predicate, object_ = (
            " ".join(text.lower().split()) for text in (line.subject, line.predicate, line.object)
        )
        triplets.append(Triplet(Query(photo, subject, object_), predicate))
    return triplets


def split_triplets(
    triplets: Iterable[Triplet], limit: int, seed: int
) -> tuple[list[Triplet], list[Triplet], list[Triplet]]:
    """Keep `limit` distinct triplets of each predicate at most, and split their photos 80/10/10."""
    random, distinct = Random(seed), list(dict.fromkeys(triplets))
    random.shuffle(distinct)
    seen: Counter[str] = Counter()
    by_photo: dict[Path, list[Triplet]] = {}
    for triplet in distinct:
        seen[triplet.predicate] += 1
        if seen[triplet.predicate] <= limit:
            by_photo.setdefault(triplet.query.photo, []).append(triplet)
    groups = list(by_photo.values())
    if len(groups) < 3 or len(seen) < 2:
        raise InputError(
            f"the triplets have {len(groups)} photo(s) and {len(seen)} predicate(s), but tuning "
            "and testing need 3 and 2. Annotate more, or pass more with --triplets."
        )
    random.shuffle(groups)
    tenth = max(1, round(len(groups) / 10))
    parts = groups[2 * tenth :], groups[:tenth], groups[tenth : 2 * tenth]
    train, val, test = ([triplet for group in part for triplet in group] for part in parts)
    return train, val, test
