"""Fill in the config keys that follow from the data and the weights."""

import logging
import re
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.catalog import vocabulary_of
from sgg_d2.checkpoint.weights import has_detector, has_relation_head
from sgg_d2.data import register_folder
from sgg_d2.engine.checks import check_settings
from sgg_d2.errors import InputError
from sgg_d2.formats.folder import read_folder
from sgg_d2.formats.triplets import read_triplets
from sgg_d2.labels import Vocabulary
from sgg_d2.text.clip import text_encoder_widths

logger = logging.getLogger(__name__)


def trains_own_detector(cfg: CfgNode) -> bool:
    """Whether a run without weights needs a detector: for its boxes, or for a trained backbone."""
    pretrained = cfg.MODEL.BACKBONE.NAME == "TimmBackbone" and cfg.MODEL.TIMM.PRETRAINED
    return cfg.MODEL.RELATION_ON and (cfg.MODEL.RELATION.TASK == "sgdet" or not pretrained)


def resolve(cfg: CfgNode, checkpoint: dict[str, Any] | None) -> tuple[CfgNode, Vocabulary]:
    """Register the data, and return a complete, frozen config with the model's names.

    Args:
        checkpoint: the weights that the model will load. They decide the order of the classes.
    """
    cfg = cfg.clone()
    cfg.defrost()
    model, datasets = cfg.MODEL, cfg.DATASETS
    check_settings(cfg)
    if datasets.FOLDER:
        folder = read_folder(Path(datasets.FOLDER))
        vocabulary = _model_vocabulary(cfg, checkpoint, folder.vocabulary)
        names = register_folder(folder, "folder", vocabulary)
        for split in ("train", "val", "test"):
            has_images = split == "train" or (split in names and folder.splits[split].images)
            datasets[split.upper()] = (names[split],) if has_images else ()
    elif datasets.TRAIN:
        vocabulary = vocabulary_of(datasets.TRAIN[0])
        if vocabulary != _model_vocabulary(cfg, checkpoint, vocabulary):
            raise InputError(
                f"the weights were trained on other classes than {datasets.TRAIN[0]}'s."
            )
    else:
        raise InputError("there is no data. Point DATASETS.FOLDER at a dataset folder.")

    for name in (*datasets.VAL, *datasets.TEST):  # found missing now, not after training
        if vocabulary_of(name) != vocabulary:
            raise InputError(
                f"{name} and {datasets.TRAIN[0]} differ in their classes or predicates."
            )
    if cfg.TEST.ZERO_SHOT_FILE:
        read_triplets(Path(cfg.TEST.ZERO_SHOT_FILE), vocabulary)

    model.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
    model.RELATION.NUM_PREDICATES = len(vocabulary.predicates) - 1
    model.RELATION.HAS_DETECTOR = (
        has_detector(checkpoint["model"]) if checkpoint else trains_own_detector(cfg)
    )
    if model.TEXT_ENCODER.NAME:
        encoder = model.TEXT_ENCODER
        encoder.WIDTH, encoder.DIM = text_encoder_widths(encoder.NAME)
        if model.WORD_VECTORS.SOURCE == "clip":
            model.WORD_VECTORS.DIM = encoder.DIM

    sided = [name for name in vocabulary.predicates if re.search("(?i)left|right", name)]
    if sided and cfg.INPUT.RANDOM_FLIP == "horizontal":
        logger.info("Flipping is off, because it would make %r untrue.", sided[0])
        cfg.INPUT.RANDOM_FLIP = "none"
    cfg.freeze()
    return cfg, vocabulary


def _model_vocabulary(
    cfg: CfgNode, checkpoint: dict[str, Any] | None, data: Vocabulary
) -> Vocabulary:
    if checkpoint is None or "vocabulary" not in checkpoint:
        return data
    saved = Vocabulary.of(**checkpoint["vocabulary"])
    if has_relation_head(checkpoint["model"]):
        return saved
    # A detector alone fixes the object classes, unless they are given and it never predicts them.
    return (
        data if cfg.MODEL.RELATION.TASK == "predcls" else Vocabulary(saved.objects, data.predicates)
    )


def detector_config(cfg: CfgNode) -> CfgNode:
    """Return the config of the detector that a run trains first, in its `detector` folder."""
    cfg = cfg.clone()
    cfg.defrost()
    solver, own = cfg.SOLVER, cfg.SOLVER.DETECTOR
    cfg.MODEL.RELATION_ON = False
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, "detector"))
    solver.MAX_ITER = max(1, round(own.ITER_FACTOR * solver.MAX_ITER))
    solver.STEPS = tuple(round(own.ITER_FACTOR * step) for step in solver.STEPS)
    solver.IMS_PER_BATCH, solver.BASE_LR = own.IMS_PER_BATCH, own.BASE_LR
    cfg.freeze()
    return cfg
