"""Data loaders for training and evaluation."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import (
    DatasetCatalog,
    build_detection_train_loader,
)
from detectron2.data.common import DatasetFromList, MapDataset
from detectron2.data.samplers import InferenceSampler, RepeatFactorTrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader

from sgg_d2.catalog import statistics_of
from sgg_d2.checkpoint.weights import RELATION_HEAD
from sgg_d2.config import as_keywords, is_blind
from sgg_d2.data.cache import CachedDataset
from sgg_d2.data.mapper import TestMapper, TrainMapper, View
from sgg_d2.data.resampling import BilevelResampling, few_shot
from sgg_d2.engine.streaming import default_batch_size
from sgg_d2.errors import InputError
from sgg_d2.formats.extra_relations import with_extra_relations
from sgg_d2.labels import ImageLabels
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.roi_heads import uses_box_head
from sgg_d2.precision import use_bf16
from sgg_d2.statistics import TrainingStatistics

RUN_CACHE = ".feature-cache"  # in OUTPUT_DIR, unless DATALOADER.CACHE.DIR names a lasting one


def _lasting_seed(cfg: CfgNode) -> int:
    """Return a seed that all ranks share, and that a resumed run finds again."""
    return max(cfg.SEED, 0)


def training_statistics(cfg: CfgNode) -> TrainingStatistics:
    """Return the annotations that a model counts: all, or with `DATASETS.SHOTS` a few."""
    whole = statistics_of(cfg.DATASETS.TRAIN)
    if not cfg.DATASETS.SHOTS:
        return whole
    rarest_first = whole.predicates.ranked[::-1]
    images = few_shot(whole.images, rarest_first, cfg.DATASETS.SHOTS, _lasting_seed(cfg))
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


def build_train_loader(cfg: CfgNode, images: list[ImageLabels], model: SceneGraphRCNN) -> Any:
    """Return endless batches. If there is a cache, `model` fills it first, as it now stands."""
    mapper = TrainMapper.from_config(cfg)
    dataset = MapDataset(DatasetFromList(images, copy=False), mapper)
    is_frozen = not any(p.requires_grad for p in model.backbone.parameters())
    if cfg.DATALOADER.CACHE.ENABLED and is_frozen and not is_blind(cfg):
        root = Path(cfg.DATALOADER.CACHE.DIR or Path(cfg.OUTPUT_DIR, RUN_CACHE))
        dataset = CachedDataset(images, mapper, root, _frozen_key(cfg, model))
        dataset.fill(model.frozen_outputs)
    resampling = sampler = None
    if cfg.DATALOADER.SAMPLER_TRAIN == "BilevelSampler":
        size, options = cfg.MODEL.RELATION.NUM_PREDICATES + 1, as_keywords(cfg.DATALOADER.BILEVEL)
        resampling = BilevelResampling.of(images, size, _lasting_seed(cfg), **options)
        repeats = [resampling.image_repeats(image.relations[:, 2]) for image in images]
        sampler = RepeatFactorTrainingSampler(torch.tensor(repeats))
    loader = build_detection_train_loader(
        dataset,
        mapper=resampling,
        sampler=sampler,
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )
    # detectron2 has no arguments for these. To group by aspect ratio it wraps a loader of single
    # images, which by default would have less than a batch ready.
    inner = loader if isinstance(loader, DataLoader) else loader.dataset
    inner.pin_memory = _on_gpu(cfg)
    if inner is not loader and inner.num_workers:
        batch_size = cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()
        inner.prefetch_factor = max(2, 2 * batch_size // inner.num_workers)
    return loader


def build_test_loader(cfg: CfgNode, dataset_name: str) -> DataLoader:
    """Return batches of images of like shapes, which the model can then run together."""
    records = sorted(DatasetCatalog.get(dataset_name), key=lambda x: x["width"] / x["height"])
    mapper = TestMapper(View.for_test(cfg), cfg.MODEL.RELATION.TASK)
    return DataLoader(
        MapDataset(DatasetFromList(records, copy=False), mapper),
        cfg.TEST.IMS_PER_BATCH or default_batch_size(cfg.MODEL.DEVICE),
        sampler=InferenceSampler(len(records)),
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        collate_fn=list,
        pin_memory=_on_gpu(cfg),
    )


def _on_gpu(cfg: CfgNode) -> bool:
    return cfg.MODEL.DEVICE != "cpu"


def _frozen_key(cfg: CfgNode, model: SceneGraphRCNN) -> str:
    """Hash what the frozen outputs depend on, so that only runs which agree share a cache."""
    relation = cfg.MODEL.RELATION
    ignored = {"RELATION", "TEXT_ENCODER", "BERT", "WORD_VECTORS", "WEIGHTS"}
    settings = [
        {key: value for key, value in cfg.MODEL.items() if key not in ignored},
        [relation.TASK, relation.IN_FEATURES, relation.ENCODER],
        [uses_box_head(cfg), cfg.TEST.DETECTIONS_PER_IMAGE],
        use_bf16(model.precision, model.device),
    ]
    digest = hashlib.sha256(repr(settings).encode())
    frozen = model.backbone if model.relation_head is None else model
    for name, tensor in frozen.state_dict().items():
        if not name.startswith(RELATION_HEAD):
            digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
