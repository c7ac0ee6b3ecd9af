"""Refuse settings that would fail late, or be ignored in silence."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from sgg_d2.errors import InputError, abridged, unknown_name

# Of detectron2's options, what the trainer implements. Crops and vertical flips are left out
# because they change what relations mean.
_CHOICES: dict[str, list[Any]] = {
    "MODEL.MASK_ON": [False],
    "MODEL.KEYPOINT_ON": [False],
    "MODEL.LOAD_PROPOSALS": [False],
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ["ROIAlign", "ROIAlignV2"],
    "MODEL.RELATION.RELATION_NMS": ["none", "released", "standard"],
    "INPUT.FORMAT": ["BGR", "RGB"],
    "INPUT.CROP.ENABLED": [False],
    "INPUT.RANDOM_FLIP": ["none", "horizontal"],
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ["choice", "range"],
    "DATALOADER.SAMPLER_TRAIN": ["TrainingSampler"],
    "SOLVER.LR_SCHEDULER_NAME": ["WarmupCosineLR", "WarmupMultiStepLR"],
    "SOLVER.WARMUP_METHOD": ["constant", "linear"],
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ["full_model", "norm", "value"],
    "SOLVER.REFERENCE_WORLD_SIZE": [0],
    "TEST.PRECISE_BN.ENABLED": [False],
    "TEST.PROTOCOL": ["openimages", "vg"],
    "TEST.AUG.ENABLED": [False],
}
_POSITIVE = (
    "MODEL.RELATION.FC_DIM",
    "MODEL.RELATION.PAIRS_PER_CHUNK",
    "MODEL.RELATION.PAIRS_PER_IMAGE",
    "SOLVER.BASE_LR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.MAX_ITER",
    "SOLVER.DETECTOR.BASE_LR",
    "SOLVER.DETECTOR.IMS_PER_BATCH",
    "TEST.DETECTIONS_PER_IMAGE",
)
# What may differ between training and later use: places, and test-time sizes and thresholds.
_FREE = re.compile(
    r"DEVICE|\.WEIGHTS|FILE|TEXT_ENCODER.NAME|_TEST|CHUNK|LATE_NMS|HEAD_FRACTION|HAS_DETECTOR"
)
# Test-time choices that make it another method, and so change only on request.
_ON_REQUEST = re.compile(r"ALPHAS|RELATION_NMS|TDE")


def check_settings(cfg: CfgNode) -> None:
    backbones = [name for name, _ in BACKBONE_REGISTRY]
    for key, choices in (_CHOICES | {"MODEL.BACKBONE.NAME": backbones}).items():
        if (value := reduce(getitem, key.split("."), cfg)) not in choices:
            raise unknown_name(f"or unsupported {key}", value, map(str, choices))
    for key in _POSITIVE:
        if (value := reduce(getitem, key.split("."), cfg)) <= 0:
            raise InputError(f"{key} must be positive, not {value}.")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if cfg.MODEL.DEVICE not in (devices := ["cpu", "cuda", *gpus] if gpus else ["cpu"]):
        raise InputError(
            f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, but torch finds {abridged(devices)}."
        )


def check_same_model(
    cfg: CfgNode, saved: Mapping[str, Any], source: object, requested: Collection[str] = ()
) -> None:
    """Refuse a config that would give other meaning to weights trained under `saved` settings."""
    ours = dict(_leaves(cfg))
    differences = [
        f"{key} {value!r} (now {ours[key]!r})"
        for key, value in _leaves(saved)
        if key.startswith(("MODEL.", "INPUT.FORMAT", "SOLVER.OPTIMIZER"))
        and not _FREE.search(key)
        and not (_ON_REQUEST.search(key) and key in requested)
        and ours.get(key, value) != value
    ]
    if differences:
        raise InputError(
            f"{source} was trained with {abridged(differences, 5)}. Use its own config and task. "
            "With --eval-only, ALPHAS, RELATION_NMS and TDE can be set on the command line."
        )


def _leaves(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _as_lists(value)


def _as_lists(value: Any) -> Any:
    """YAML turns tuples into lists."""
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value
