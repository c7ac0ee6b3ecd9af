"""Open Images V6, as PySGG packages it. Classes and predicates are numbered from 0."""

from pathlib import Path

from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks.common import checked_labels
from sgg_d2.formats.documents import read_json
from sgg_d2.labels import Vocabulary


def read(root: Path) -> dict[str, Annotations]:
    names = read_json(root / "annotations/categories_dict.json")
    vocabulary = Vocabulary.of(names["obj"], names["rel"])
    splits = {}
    for split in ("train", "val", "test"):
        path = root / f"annotations/vrd-{split}-anno.json"
        images = [
            checked_labels(
                f"images/{image['img_fn'].removesuffix('.jpg')}.jpg",
                image["img_size"],
                image["bbox"],
                image["det_labels"],
                [(subject, object_, predicate + 1) for subject, object_, predicate in image["rel"]],
                vocabulary,
            )
            for image in read_json(path)
        ]
        splits[split] = Annotations(path, vocabulary, images)
    return splits
