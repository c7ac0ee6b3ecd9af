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
from sgg_d2.labels import Vocabulary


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
        load = partial(_records, annotations.reindexed(vocabulary), folder.image_root)
        for catalog in (DatasetCatalog, MetadataCatalog):
            if names[split] in catalog:
                catalog.remove(names[split])
        DatasetCatalog.register(names[split], load)
        _describe(name, split, vocabulary, annotations)
    return names


def _describe(name: str, split: str, vocabulary: Vocabulary, annotations: Annotations) -> None:
    MetadataCatalog.get(f"{name}_{split}").set(
        thing_classes=list(vocabulary.objects),
        predicate_classes=list(vocabulary.predicates),
        listed_predicates=list(annotations.vocabulary.predicates),
        split=split,
        train_datasets=[f"{name}_train"],
    )


def _records(annotations: Annotations, image_root: Path) -> list[dict[str, Any]]:
    return [to_record(image, image_root) for image in annotations.images]


@cache
def _read_benchmark(name: str, root: Path) -> DatasetFolder:
    return with_photos(BENCHMARKS[name], root, BENCHMARKS[name].read(root))


def _load_benchmark(name: str, split: str) -> list[dict[str, Any]]:
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), BENCHMARKS[name].folder)
    folder = _read_benchmark(name, root.expanduser())
    for each, annotations in folder.splits.items():
        _describe(name, each, folder.vocabulary, annotations)
    return _records(folder.splits[split], folder.image_root)


def register_benchmarks() -> None:
    """Register names such as vg150_train. Files are read, and the metadata set, on first use."""
    for name, benchmark in BENCHMARKS.items():
        for split in benchmark.splits:
            DatasetCatalog.register(f"{name}_{split}", partial(_load_benchmark, name, split))
