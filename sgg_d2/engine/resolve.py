"""Fill in the config keys that follow from the data and the weights."""

import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.catalog import statistics_of, vocabulary_of
from sgg_d2.checkpoint.weights import has_detector, has_relation_head
from sgg_d2.config import is_blind
from sgg_d2.data import register_folder
from sgg_d2.data.novel import BASE_SUFFIX, has_novel_split, register_novel_splits, withholds
from sgg_d2.engine.checks import check_settings
from sgg_d2.engine.combinations import check_combination
from sgg_d2.engine.loaders import counted_part
from sgg_d2.errors import InputError
from sgg_d2.formats.folder import read_folder
from sgg_d2.formats.triplets import read_triplets
from sgg_d2.labels import Vocabulary
from sgg_d2.text.bert import bert_width
from sgg_d2.text.clip import clip_widths

logger = logging.getLogger(__name__)


def trains_own_detector(cfg: CfgNode) -> bool:
    """Whether a run without weights needs a detector: for its boxes, or for a trained backbone."""
    pretrained = cfg.MODEL.BACKBONE.NAME == "TimmBackbone" and cfg.MODEL.TIMM.PRETRAINED
    needs_one = cfg.MODEL.RELATION.TASK == "sgdet" or not (pretrained or is_blind(cfg))
    return cfg.MODEL.RELATION_ON and needs_one


def resolve(cfg: CfgNode, checkpoint: dict[str, Any] | None) -> tuple[CfgNode, Vocabulary]:
    """Register the data, and return a complete, frozen config with the model's names.

    Args:
        checkpoint: the weights that the model will load. If they have names, those decide the
            order of the classes.
    """
    cfg = cfg.clone()
    cfg.defrost()
    if cfg.DATASETS.LONG_TAIL.NAME:
        raise InputError("this config classifies whole images. Run it with `sgg-d2 classify`.")
    check_settings(cfg)
    check_combination(cfg)
    vocabulary = _register_data(cfg, checkpoint)
    if cfg.TEST.ZERO_SHOT_FILE:
        read_triplets(Path(cfg.TEST.ZERO_SHOT_FILE), vocabulary)

    model, relation = cfg.MODEL, cfg.MODEL.RELATION
    model.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
    relation.NUM_PREDICATES = len(vocabulary.predicates) - 1
    relation.HAS_DETECTOR = relation.TASK == "sgdet" or (
        has_detector(checkpoint["model"]) if checkpoint else trains_own_detector(cfg)
    )
    statistics = statistics_of(cfg.DATASETS.TRAIN)
    counted = counted_part(cfg, statistics)
    if relation.HEAD_COUNT > 0:
        classes = statistics.predicates if model.RELATION_ON else statistics.objects
        relation.HEAD_FRACTION = classes.fraction_above(relation.HEAD_COUNT)
    if model.RELATION_ON:
        counts = counted.predicates.counts[1:].tolist()
        relation.PREDICATE_COUNTS = _saved_counts(checkpoint or {}) or counts
    fill_in_language(model)
    fill_in_steps(cfg.SOLVER, len(counted.images))

    if cfg.INPUT.RANDOM_FLIP == "horizontal" and (sided := statistics.sided_predicates()):
        logger.info("Flipping is off, because it would make %r untrue.", sided[0])
        cfg.INPUT.RANDOM_FLIP = "none"
    cfg.freeze()
    return cfg, vocabulary


def _saved_counts(checkpoint: dict[str, Any]) -> list[int]:
    """A trained head keeps the counts that it was trained with, whatever it is now scored on."""
    saved = checkpoint.get("settings", {}).get("MODEL", {}).get("RELATION", {})
    counts = list(saved.get("PREDICATE_COUNTS", ()))
    return counts if counts and has_relation_head(checkpoint["model"]) else []


def fill_in_steps(solver: CfgNode, num_images: int) -> None:
    steps = round(solver.EPOCHS * num_images / solver.IMS_PER_BATCH)
    solver.MAX_ITER = solver.MAX_ITER or max(steps, solver.MIN_ITER)


def fill_in_language(model: CfgNode) -> None:
    """Take the widths from the language models that `cfg.MODEL` uses."""
    clip, words, classifier = model.TEXT_ENCODER, model.WORD_VECTORS, model.RELATION.CLASSIFIER
    if clip.NAME:
        clip.WIDTH, clip.DIM = clip_widths(clip.NAME)
    if words.SOURCE == "bert" or (classifier.NAME, classifier.HP.LANGUAGE) == ("hp", "bert"):
        model.BERT.DIM = bert_width(model.BERT.NAME)
    words.DIM = {"clip": clip.DIM, "bert": model.BERT.DIM}.get(words.SOURCE, words.DIM)


def _register_data(cfg: CfgNode, checkpoint: dict[str, Any] | None) -> Vocabulary:
    """Point `cfg.DATASETS` at registered splits that agree, and return their names."""
    datasets = cfg.DATASETS
    for key in ("TRAIN", "VAL", "TEST"):  # as a run's own config has them
        datasets[key] = tuple(name.removesuffix(BASE_SUFFIX) for name in datasets[key])
    if datasets.FOLDER:
        folder = read_folder(Path(datasets.FOLDER))
        vocabulary = _model_vocabulary(cfg, checkpoint, folder.vocabulary)
        if withholds(cfg):
            vocabulary |= Vocabulary.of([], folder.vocabulary.predicates)
        names = register_folder(folder, "folder", vocabulary)
        for split in ("train", "val", "test"):
            has_images = split == "train" or (split in names and folder.splits[split].images)
            datasets[split.upper()] = (names[split],) if has_images else ()
    elif not datasets.TRAIN:
        raise InputError("there is no data. Point DATASETS.FOLDER at a dataset folder.")

    for name in (*datasets.VAL, *datasets.TEST):  # found missing now, not after training
        if vocabulary_of(datasets.TRAIN[0]) != vocabulary_of(name):
            raise InputError(
                f"{name} and {datasets.TRAIN[0]} differ in their classes or predicates."
            )
    if has_novel_split(cfg):
        register_novel_splits(cfg)
    vocabulary = vocabulary_of(datasets.TRAIN[0])
    if vocabulary != _model_vocabulary(cfg, checkpoint, vocabulary):
        raise InputError(f"the weights were trained on other classes than {datasets.TRAIN[0]}'s.")
    return vocabulary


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
    cfg.DATALOADER.SAMPLER_TRAIN, cfg.DATASETS.SHOTS = "TrainingSampler", 0
    cfg.DATASETS.EXTRA_RELATIONS = ""
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, "detector"))
    solver.MAX_ITER = max(1, round(own.ITER_FACTOR * solver.MAX_ITER))
    solver.STEPS = tuple(round(own.ITER_FACTOR * step) for step in solver.STEPS)
    solver.IMS_PER_BATCH, solver.BASE_LR = own.IMS_PER_BATCH, own.BASE_LR
    cfg.freeze()
    return cfg
