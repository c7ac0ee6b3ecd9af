"""Register a dataset folder with detectron2."""

from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from sgg_d2.catalog import to_record
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.folder import DatasetFolder, read_folder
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
        MetadataCatalog.get(names[split]).set(
            thing_classes=list(vocabulary.objects),
            predicate_classes=list(vocabulary.predicates),
            listed_predicates=list(annotations.vocabulary.predicates),
            split=split,
            train_datasets=[names["train"]],
        )
    return names


def _records(annotations: Annotations, image_root: Path) -> list[dict[str, Any]]:
    return [to_record(image, image_root) for image in annotations.images]
