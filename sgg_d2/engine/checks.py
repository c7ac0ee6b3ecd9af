"""Refuse settings that would fail late, or be ignored in silence."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from math import inf
from operator import getitem
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from sgg_d2.errors import InputError, abridged, unknown_name
from sgg_d2.evaluation import EVALUATORS
from sgg_d2.settings import default_config

MAX_BALANCE = 2

# Of detectron2's options, what the trainer implements. Crops and vertical flips are left out
# because they change what relations mean.
_CHOICES: dict[str, list[Any]] = {
    "MODEL.MASK_ON": [False],
    "MODEL.KEYPOINT_ON": [False],
    "MODEL.LOAD_PROPOSALS": [False],
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ["ROIAlign", "ROIAlignV2"],
    "MODEL.RELATION.RELATION_NMS": ["none", "released", "standard"],
    "MODEL.RELATION.SPATIAL.FUSION": ["after", "before"],
    "MODEL.RELATION.CLASSIFIER.HP.LANGUAGE": ["bert", "clip"],
    "MODEL.RELATION.CLASSIFIER.HP.BP_FORMAT": ["ctp", "dtp", "edtp", "rp"],
    "MODEL.RELATION.CLASSIFIER.HP.IP_FORMAT": ["ctp", "rp"],
    "MODEL.RELATION.CLASSIFIER.HP.CONTRAST": ["classes", "samples"],
    "MODEL.WORD_VECTORS.SOURCE": ["bert", "clip", "glove", "random"],
    "INPUT.FORMAT": ["BGR", "RGB"],
    "INPUT.CROP.ENABLED": [False],
    "INPUT.RANDOM_FLIP": ["none", "horizontal"],
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ["choice", "range"],
    "DATALOADER.SAMPLER_TRAIN": ["BilevelSampler", "TrainingSampler"],
    "SOLVER.LR_SCHEDULER_NAME": ["WarmupCosineLR", "WarmupMultiStepLR"],
    "SOLVER.WARMUP_METHOD": ["constant", "linear"],
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ["full_model", "norm", "value"],
    "SOLVER.REFERENCE_WORLD_SIZE": [0],
    "TEST.PRECISE_BN.ENABLED": [False],
    "TEST.PROTOCOL": ["openimages", "vg"],
    "TEST.AUG.ENABLED": [False],
}
_POSITIVE = (
    "DATASETS.NOVEL.COUNT",
    "MODEL.RELATION.CLASSIFIER.PROTOTYPES.K1",
    "MODEL.RELATION.CLASSIFIER.PROTOTYPES.K2",
    "MODEL.RELATION.FOREGROUND_REPEAT",
    "MODEL.RELATION.FC_DIM",
    "MODEL.RELATION.PAIRS_PER_IMAGE",
    "SOLVER.BASE_LR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.EPOCHS",
    "SOLVER.MIN_ITER",
    "SOLVER.DETECTOR.BASE_LR",
    "SOLVER.DETECTOR.IMS_PER_BATCH",
    "TEST.DETECTIONS_PER_IMAGE",
)
_RANGES = {
    "DATALOADER.BILEVEL.DROP_RATE": (0, inf),
    "DATALOADER.BILEVEL.THRESHOLD": (0, 1),
    "DATASETS.LONG_TAIL.IMBALANCE": (1, inf),
    "DATASETS.NOVEL.WITHHOLD_EVERY": (0, inf),
    "DATASETS.SHOTS": (0, inf),
    "MODEL.RELATION.BACKGROUND_KEEP": (0, 1),
    "MODEL.RELATION.BALANCE": (0, MAX_BALANCE),
    "MODEL.RELATION.HEAD_FRACTION": (0, 1),
    "MODEL.RELATION.LAYOUT.DROPOUT": (0, 1),
    "MODEL.RELATION.LOSS.SIGMOID.BACKGROUND_WEIGHT": (0, inf),
    "MODEL.RELATION.PAIR_FILTER.KEEP": (0, inf),
    "MODEL.RELATION.LOSS.EQL_V1.THRESHOLD": (0, 1),
    "MODEL.RELATION.LOSS.FOCAL.ALPHA": (0, 1),
    "MODEL.RELATION.LOSS.FOCAL.GAMMA": (0, inf),
    "MODEL.RELATION.LOSS.REWEIGHTED.BETA": (0, 1 - 1e-12),
    "MODEL.RELATION.PAIRS_PER_CHUNK": (0, inf),
    "SOLVER.MAX_ITER": (0, inf),
    "TEST.IMS_PER_BATCH": (0, inf),
}
# What may differ between training and later use: places, and test-time sizes and thresholds.
_FREE = re.compile(
    r"DEVICE|\.WEIGHTS|FILE|(TEXT_ENCODER|BERT).NAME|_TEST|CHUNK|LATE_NMS|\.HEAD_(FRACTION|COUNT)"
    r"|HAS_DETECTOR|PREDICATE_COUNTS|FILTER\.KEEP"
)
_MODEL = ("MODEL.", "INPUT.FORMAT", "SOLVER.OPTIMIZER")
# What else makes the method, and so must last until training ends.
_METHOD = re.compile(r"\.HEAD_FRACTION|SAMPLER_TRAIN|BILEVEL|SHOTS|EXTRA_RELATIONS|WITHHOLD")
# Test-time choices that make it another method, and so change only on request.
_ON_REQUEST = re.compile(r"ALPHAS|BALANCE|RELATION_NMS|TDE")


def check_settings(cfg: CfgNode) -> None:
    backbones = [name for name, _ in BACKBONE_REGISTRY]
    for key, choices in (_CHOICES | {"MODEL.BACKBONE.NAME": backbones}).items():
        if (value := reduce(getitem, key.split("."), cfg)) not in choices:
            raise unknown_name(f"or unsupported {key}", value, map(str, choices))
    for key in _POSITIVE:
        if (value := reduce(getitem, key.split("."), cfg)) <= 0:
            raise InputError(f"{key} must be positive, not {value}.")
    for key, (least, most) in _RANGES.items():
        if not least <= (value := reduce(getitem, key.split("."), cfg)) <= most:
            raise InputError(f"{key} must be between {least} and {most}, not {value}.")
    groups = cfg.MODEL.RELATION.GCL.GROUPS
    if not groups or not all(isinstance(size, int) and size > 0 for size in groups):
        raise InputError(f"MODEL.RELATION.GCL.GROUPS must be positive sizes, not {groups}.")
    for name in cfg.TEST.EVALUATORS:
        EVALUATORS.get(name, "entry of TEST.EVALUATORS")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if cfg.MODEL.DEVICE not in (devices := ["cpu", "cuda", *gpus] if gpus else ["cpu"]):
        raise InputError(
            f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, but torch finds {abridged(devices)}."
        )


def check_same_model(
    cfg: CfgNode,
    saved: Mapping[str, Any],
    source: object,
    requested: Collection[str] = (),
    *,
    resuming: bool = False,
) -> None:
    """Refuse a config that would give other meaning to weights trained under `saved` settings."""
    ours, theirs = dict(_leaves(cfg)), dict(_leaves(saved))
    if not theirs:
        return
    # A setting that is younger than the weights had its default.
    theirs = {k: v for k, v in _leaves(default_config()) if k.startswith("MODEL.")} | theirs
    differences = [
        f"{key} {theirs.get(key, 'unset')!r} (now {ours.get(key, 'unset')!r})"
        for key in theirs | ours
        if ours.get(key) != theirs.get(key)
        and (key in theirs or ".ARGS." in key)
        and (
            ".ARGS." in key
            or (key.startswith(_MODEL) and not _FREE.search(key))
            or (resuming and _METHOD.search(key))
        )
        and not (_ON_REQUEST.search(key) and key in requested)
    ]
    if differences:
        raise InputError(
            f"{source} was trained with {abridged(differences, 5)}. Use its own config and task. "
            "With --eval-only, ALPHAS, BALANCE, RELATION_NMS and TDE can be set on the command "
            "line."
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
