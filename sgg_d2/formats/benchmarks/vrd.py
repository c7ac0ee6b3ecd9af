"""VRD (Lu et al., 2016), whose relations each repeat their two boxes."""

from pathlib import Path

from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks.common import checked_labels
from sgg_d2.formats.documents import read_json
from sgg_d2.formats.images import read_size
from sgg_d2.labels import Vocabulary


def read(root: Path) -> dict[str, Annotations]:
    return {split: read_split(root, split) for split in ("train", "test")}


def read_split(root: Path, split: str) -> Annotations:
    vocabulary = Vocabulary.of(
        read_json(root / "objects.json"), read_json(root / "predicates.json")
    )
    path, sizes_path = root / f"annotations_{split}.json", root / f"{split}_image_metadata.json"
    # Sizes come from this optional file, by stem because it corrects a wrong suffix, or the photos.
    listed = read_json(sizes_path) if sizes_path.exists() else {}
    sizes = {
        Path(name).stem: (name, (size["width"], size["height"])) for name, size in listed.items()
    }
    images = []
    for name, rows in read_json(path).items():
        if not rows:
            continue
        objects: dict[tuple[int, ...], int] = {}  # class and box -> index
        relations = []
        for row in rows:
            keys = [(row[role]["category"], *row[role]["bbox"]) for role in ("subject", "object")]
            relations.append(
                [*(objects.setdefault(k, len(objects)) for k in keys), row["predicate"] + 1]
            )
        folder = f"sg_{split}_images"
        file_name, size = sizes.get(Path(name).stem) or (name, read_size(root / folder / name))
        boxes = [(x1, y1, x2, y2) for _, y1, y2, x1, x2 in objects]
        classes = [key[0] for key in objects]
        images.append(
            checked_labels(f"{folder}/{file_name}", size, boxes, classes, relations, vocabulary)
        )
    return Annotations(path, vocabulary, images)
