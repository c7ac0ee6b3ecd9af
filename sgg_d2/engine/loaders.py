"""Data loaders for training and evaluation."""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.data.common import DatasetFromList, MapDataset
from detectron2.data.samplers import InferenceSampler
from torch.utils.data import DataLoader

from sgg_d2.checkpoint.weights import RELATION_HEAD
from sgg_d2.config import as_keywords, is_blind
from sgg_d2.data.cache import FeatureCache
from sgg_d2.data.mapper import TestMapper, TrainMapper, View
from sgg_d2.data.order import BatchOrder, TrainingSamples
from sgg_d2.data.resampling import BilevelResampling, few_shot
from sgg_d2.engine.streaming import default_batch_size
from sgg_d2.errors import InputError
from sgg_d2.formats.extra_relations import with_extra_relations
from sgg_d2.labels import ImageLabels
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.roi_heads import uses_box_head
from sgg_d2.precision import use_bf16
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.stopping import leave_stopping_to_parent

RUN_CACHE = ".feature-cache"  # in OUTPUT_DIR, unless DATALOADER.CACHE.DIR names a lasting one


def lasting_seed(cfg: CfgNode) -> int:
    """Return a seed that all ranks share. A run replaces a negative one before it comes here."""
    return max(cfg.SEED, 0)


def counted_part(cfg: CfgNode, whole: TrainingStatistics) -> TrainingStatistics:
    """Return the annotations that a model counts: all, or with `DATASETS.SHOTS` a few."""
    if not cfg.DATASETS.SHOTS:
        return whole
    rarest_first = whole.predicates.ranked[::-1]
    images = few_shot(whole.images, rarest_first, cfg.DATASETS.SHOTS, lasting_seed(cfg))
    return TrainingStatistics(images, whole.vocabulary)


def training_images(cfg: CfgNode, statistics: TrainingStatistics) -> list[ImageLabels]:
    """Return the images that have something to teach: relations, or for a detector, boxes."""
    kind, images = "relations" if cfg.MODEL.RELATION_ON else "boxes", statistics.images
    if extra := cfg.DATASETS.EXTRA_RELATIONS:
        images = with_extra_relations(images, statistics.vocabulary, Path(extra))
    cleaned = [image.for_training() for image in images]
    useful = [image for image in cleaned if len(getattr(image, kind))]
    if not useful:
        source = cfg.DATASETS.FOLDER or cfg.DATASETS.TRAIN
        raise InputError(f"{source}: no training image has usable {kind}. Annotate some.")
    return useful if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS else cleaned


def digest_of(images: Iterable[ImageLabels]) -> str:
    """Hash the labels and the photos' file sizes, in order, but not where the photos lie."""
    digest = hashlib.sha256()
    for image in images:
        photo = Path(image.file_name)
        sizes = image.width, image.height, photo.is_file() and photo.stat().st_size
        digest.update(repr((*sizes, len(image.boxes), image.source)).encode())
        for values in (image.boxes, image.classes, image.relations):
            digest.update(values.tobytes())
    return digest.hexdigest()


def build_train_loader(
    cfg: CfgNode, images: list[ImageLabels], model: SceneGraphRCNN, start: int = 0
) -> DataLoader:
    """Return the batches from step `start` on. `model` first fills the cache, if there is one."""
    mapper, cache, resampling = TrainMapper.from_config(cfg), None, None
    is_frozen = not any(p.requires_grad for p in model.backbone.parameters())
    if cfg.DATALOADER.CACHE.ENABLED and is_frozen and not is_blind(cfg):
        root = Path(cfg.DATALOADER.CACHE.DIR or Path(cfg.OUTPUT_DIR, RUN_CACHE))
        cache = FeatureCache(images, mapper, root, _frozen_key(cfg, model))
        cache.fill(model.frozen_outputs)
    epoch, seed = np.arange(len(images)), lasting_seed(cfg)
    if cfg.DATALOADER.SAMPLER_TRAIN == "BilevelSampler":
        size, options = cfg.MODEL.RELATION.NUM_PREDICATES + 1, as_keywords(cfg.DATALOADER.BILEVEL)
        resampling = BilevelResampling.of(images, size, seed, **options)
        epoch = epoch.repeat([int(resampling.image_repeats(x.relations[:, 2])) for x in images])
    groups = [cfg.DATALOADER.ASPECT_RATIO_GROUPING and x.width > x.height for x in images]
    return _loader(
        cfg,
        TrainingSamples(images, mapper, cache, resampling),
        batch_sampler=BatchOrder(epoch, groups, cfg.SOLVER.IMS_PER_BATCH, seed, start),
    )


def build_test_loader(cfg: CfgNode, dataset_name: str) -> DataLoader:
    """Return batches of images of like shapes, which the model can then run together."""
    records = sorted(DatasetCatalog.get(dataset_name), key=lambda x: x["width"] / x["height"])
    mapper = TestMapper(View.for_test(cfg), cfg.MODEL.RELATION.TASK)
    return _loader(
        cfg,
        MapDataset(DatasetFromList(records, copy=False), mapper),
        batch_size=cfg.TEST.IMS_PER_BATCH or default_batch_size(cfg.MODEL.DEVICE),
        sampler=InferenceSampler(len(records)),
    )


def _loader(cfg: CfgNode, dataset: Any, **order: Any) -> DataLoader:
    return DataLoader(
        dataset,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        worker_init_fn=leave_stopping_to_parent,
        collate_fn=list,
        pin_memory=cfg.MODEL.DEVICE != "cpu",
        **order,
    )


def _frozen_key(cfg: CfgNode, model: SceneGraphRCNN) -> str:
    """Hash what the frozen outputs depend on, so that only runs which agree share a cache."""
    relation = cfg.MODEL.RELATION
    ignored = {"RELATION", "TEXT_ENCODER", "BERT", "WORD_VECTORS", "WEIGHTS"}
    settings = [
        {key: value for key, value in cfg.MODEL.items() if key not in ignored},
        [relation.TASK, relation.IN_FEATURES, relation.ENCODER],
        [uses_box_head(cfg), cfg.TEST.DETECTIONS_PER_IMAGE],
        [use_bf16(model.precision, model.device), model.device.type, torch.__version__],
        # Any change to the code may change what it computes.
        [zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parents[1].rglob("*.py"))],
    ]
    digest = hashlib.sha256(repr(settings).encode())
    frozen = model.backbone if model.relation_head is None else model
    for name, tensor in frozen.state_dict().items():
        if not name.startswith(RELATION_HEAD):
            digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
