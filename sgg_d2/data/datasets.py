"""Register dataset folders, and the field's datasets, with detectron2."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from sgg_d2.catalog import to_record
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks import BENCHMARKS
from sgg_d2.formats.folder import DatasetFolder, read_folder, with_photos
from sgg_d2.labels import ImageLabels, Vocabulary


def register_folder(
    folder: DatasetFolder | Path | str, name: str, vocabulary: Vocabulary | None = None
) -> dict[str, str]:
    """Register each split as `{name}_{split}`, replacing any such, and return split -> name.

    Args:
        vocabulary: a trained model's, to number the classes as it does. By default, the folder's.
    """
    if not isinstance(folder, DatasetFolder):
        folder = read_folder(Path(folder))
    vocabulary = vocabulary or folder.vocabulary
    names = {split: f"{name}_{split}" for split in folder.splits}
    for split, annotations in folder.splits.items():
        images = annotations.reindexed(vocabulary).images
        metadata = _metadata(name, split, annotations)
        register_images(names[split], images, vocabulary, folder.image_roots[split], **metadata)
    return names


def register_images(
    name: str,
    images: list[ImageLabels],
    vocabulary: Vocabulary,
    image_root: Path = Path(),
    **metadata: Any,
) -> None:
    """Register a dataset, replacing any of that name."""
    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog:
            catalog.remove(name)
    DatasetCatalog.register(name, partial(_records, images, image_root))
    _describe(name, vocabulary, **metadata)


def _describe(name: str, vocabulary: Vocabulary, **metadata: Any) -> None:
    objects, predicates = vocabulary.to_dict().values()
    MetadataCatalog.get(name).set(thing_classes=objects, predicate_classes=predicates, **metadata)


def _metadata(name: str, split: str, annotations: Annotations) -> dict[str, Any]:
    listed = list(annotations.vocabulary.predicates)
    return {"listed_predicates": listed, "split": split, "train_datasets": [f"{name}_train"]}


def _records(images: list[ImageLabels], image_root: Path) -> list[dict[str, Any]]:
    return [to_record(image, image_root) for image in images]


@cache
def _read_benchmark(name: str, root: Path) -> DatasetFolder:
    return with_photos(BENCHMARKS[name], root, BENCHMARKS[name].read(root))


def _load_benchmark(name: str, split: str) -> list[dict[str, Any]]:
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), BENCHMARKS[name].folder)
    folder = _read_benchmark(name, root.expanduser())
    for each, annotations in folder.splits.items():
        _describe(f"{name}_{each}", folder.vocabulary, **_metadata(name, each, annotations))
    return _records(folder.splits[split].images, folder.image_roots[split])


def register_benchmarks() -> None:
    """Register names such as vg150_train. Files are read, and the metadata set, on first use."""
    for name, benchmark in BENCHMARKS.items():
        for split in benchmark.splits:
            DatasetCatalog.register(f"{name}_{split}", partial(_load_benchmark, name, split))
