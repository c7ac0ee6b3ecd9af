"""Scene graph datasets in detectron2's catalogs.

A record is detectron2's standard dict plus `relations`: rows of subject index, object index and
predicate index. The metadata has `thing_classes` and `predicate_classes` (background first).
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.benchmarks import BENCHMARKS
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.statistics import TrainingStatistics


def to_record(image: ImageLabels, image_root: Path) -> dict[str, Any]:
    return {
        "image_id": image.image_id,
        "file_name": str(image_root / image.file_name),
        "width": image.width,
        "height": image.height,
        "annotations": [
            {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": category}
            for box, category in zip(image.boxes.tolist(), image.classes.tolist(), strict=True)
        ],
        "relations": image.relations.tolist(),
    }


def from_record(record: dict[str, Any]) -> ImageLabels:
    objects = record["annotations"]
    boxes = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYXY_ABS) for o in objects]
    return ImageLabels(
        image_id=record["image_id"],
        file_name=record["file_name"],
        width=record["width"],
        height=record["height"],
        boxes=np.array(boxes, np.float64).reshape(-1, 4),
        classes=np.array([o["category_id"] for o in objects], np.int64),
        relations=np.array(record["relations"], np.int64).reshape(-1, 3),
    )


def vocabulary_of(name: str) -> Vocabulary:
    if name not in DatasetCatalog:
        known = [f"{key}_{split}" for key, entry in BENCHMARKS.items() for split in entry.splits]
        raise InputError(
            f"no dataset is registered as {name!r} (built in: "
            f"{abridged(known, 20)}). Point DATASETS.FOLDER at a dataset folder."
        )
    metadata = MetadataCatalog.get(name)
    if metadata.get("predicate_classes") is None:
        DatasetCatalog.get(name)  # a lazy reader sets the metadata as it loads
    return Vocabulary.of(metadata.thing_classes, metadata.predicate_classes)


def labels_of(name: str) -> list[ImageLabels]:
    return [from_record(record) for record in DatasetCatalog.get(name)]


def statistics_of(names: Sequence[str]) -> TrainingStatistics:
    """Return the counts over one or more training sets."""
    vocabularies = {vocabulary_of(name) for name in names}
    if len(vocabularies) != 1:
        raise InputError(
            f"DATASETS.TRAIN is {names}: it must name datasets with the same classes and "
            "predicates, unless DATASETS.FOLDER names a dataset folder."
        )
    images = [
        replace(image, source=index)
        for index, name in enumerate(names)
        for image in labels_of(name)
    ]
    return TrainingStatistics(images, vocabularies.pop())
