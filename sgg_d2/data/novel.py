"""Novel predicate generalisation (NPG): base predicates to train on, and novel ones to test."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from sgg_d2.catalog import labels_of, statistics_of, vocabulary_of
from sgg_d2.data.datasets import register_folder, register_images
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.statistics import TrainingStatistics

NOVEL_SPLIT = "novel"  # the registered name
BASE_SUFFIX = ":base"  # of a registered dataset without its withheld predicates


def withholds(cfg: CfgNode) -> bool:
    return bool(cfg.DATASETS.NOVEL.WITHHOLD or cfg.DATASETS.NOVEL.WITHHOLD_EVERY)


def has_novel_split(cfg: CfgNode) -> bool:
    return withholds(cfg) or bool(cfg.DATASETS.NOVEL.SOURCE)


def restricted(images: Iterable[ImageLabels], own: Vocabulary, to: Vocabulary) -> list[ImageLabels]:
    """Renumber by name, and drop the objects and relations that `to` has no name for."""
    classes = np.array([to.object_index.get(name, -1) for name in own.objects])
    predicates = np.array([to.predicate_index.get(name, -1) for name in own.predicates])
    result = []
    for image in images:
        rows = np.column_stack([image.relations[:, :2], predicates[image.relations[:, 2]]])
        image = replace(image, classes=classes[image.classes], relations=rows[rows[:, 2] > 0])
        result.append(image.select_objects(image.classes >= 0))
    return result


def register_novel_splits(cfg: CfgNode) -> None:
    """Register :data:`NOVEL_SPLIT`, and point `cfg.DATASETS` at the base predicates."""
    datasets, options = cfg.DATASETS, cfg.DATASETS.NOVEL
    if withholds(cfg):
        own = vocabulary_of(datasets.TRAIN[0])
        images = [image for name in datasets.TEST for image in labels_of(name)]
        candidates = _withheld(cfg, own)
        _withhold(datasets, own, candidates)
        limit = None
    else:
        name = _source_name(options.SOURCE)
        own, seen = vocabulary_of(name), set(map(_photo, statistics_of(datasets.TRAIN).images))
        images = [image for image in labels_of(name) if _photo(image) not in seen]
        base = vocabulary_of(datasets.TRAIN[0]).predicate_index
        candidates, limit = [name for name in own.predicates if name not in base], options.COUNT

    usable = Vocabulary.of(vocabulary_of(datasets.TRAIN[0]).objects, candidates)
    images = restricted(images, own, usable)
    counts = TrainingStatistics(images, usable).predicates.by_name()
    novel = Vocabulary.of(usable.objects, [name for name in counts if counts[name]][:limit])
    images = [image for image in restricted(images, usable, novel) if len(image.relations)]
    if not images:
        raise InputError(
            "DATASETS.NOVEL leaves nothing to test: no test image outside the training set has a "
            "novel predicate between known objects. Withhold others, or add test images."
        )
    register_images(NOVEL_SPLIT, images, novel, split=NOVEL_SPLIT)


def _withheld(cfg: CfgNode, vocabulary: Vocabulary) -> list[str]:
    names, step = cfg.DATASETS.NOVEL.WITHHOLD, cfg.DATASETS.NOVEL.WITHHOLD_EVERY
    for name in names:
        if name not in vocabulary.predicates[1:]:
            raise unknown_name("entry of DATASETS.NOVEL.WITHHOLD", name, vocabulary.predicates[1:])
    ranked = list(statistics_of(cfg.DATASETS.TRAIN).predicates.by_name())
    return [*names, *(ranked[step - 1 :: step] if step else [])]


def _withhold(datasets: CfgNode, own: Vocabulary, withheld: Sequence[str]) -> None:
    base = Vocabulary.of(own.objects, [name for name in own.predicates if name not in withheld])
    if len(base.predicates) == 1:
        raise InputError("DATASETS.NOVEL withholds every predicate. Leave some to train on.")
    register_base([*datasets.TRAIN, *datasets.VAL, *datasets.TEST], datasets.TRAIN, base)
    for key in ("TRAIN", "VAL", "TEST"):
        datasets[key] = tuple(name + BASE_SUFFIX for name in datasets[key])


def register_base(names: Iterable[str], train: Sequence[str], base: Vocabulary) -> None:
    """Register each dataset again, under :data:`BASE_SUFFIX`, with only the `base` predicates.

    A withheld relation becomes an unannotated pair, as a novel one is in a real training set.
    """
    for name in names:
        metadata = MetadataCatalog.get(name)
        register_images(
            name + BASE_SUFFIX,
            restricted(labels_of(name), vocabulary_of(name), base),
            base,
            split=metadata.get("split", name),
            listed_predicates=metadata.get("listed_predicates", base.predicates),
            train_datasets=[each + BASE_SUFFIX for each in train],
        )


def _source_name(source: str) -> str:
    if source in DatasetCatalog or not Path(source).is_dir():
        return source
    if "test" not in (names := register_folder(source, "novel_source")):
        raise InputError(f"{source} has no test.json, which is where novel predicates are read.")
    return names["test"]


def _photo(image: ImageLabels) -> tuple[str, int, int]:
    """What tells that two datasets hold the same photo."""
    return Path(image.file_name).name, image.width, image.height
