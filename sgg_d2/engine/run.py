"""A whole run: from a config to a folder with checkpoints, a bundle and metrics."""

import logging
from collections.abc import Collection
from pathlib import Path
from secrets import randbelow

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from sgg_d2.catalog import vocabulary_of
from sgg_d2.checkpoint import last_checkpoint, read_checkpoint, save_bundle
from sgg_d2.checkpoint.bundle import text_readers
from sgg_d2.checkpoint.weights import has_relation_head, model_with_weights
from sgg_d2.data.novel import BASE_SUFFIX
from sgg_d2.engine.checks import check_same_model
from sgg_d2.engine.combinations import check_trainable
from sgg_d2.engine.fine_tune import Start
from sgg_d2.engine.loaders import lasting_seed
from sgg_d2.engine.logs import logging_to
from sgg_d2.engine.resolve import detector_config, resolve, trains_own_detector
from sgg_d2.engine.scoring import Reports, score
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.errors import InputError
from sgg_d2.evaluation import save_report
from sgg_d2.outputs import refuse_existing, unused_path, write_text
from sgg_d2.settings import load_config
from sgg_d2.text.language import Language

logger = logging.getLogger(__name__)

RUN_FILES = ("config.yaml", "last_checkpoint", "model", "model_final.pth", "detector", "data.json")


def train(cfg: CfgNode, *, resume: bool = False) -> Reports:
    """Train into `cfg.OUTPUT_DIR`, and return the val and test reports by split."""
    run = Path(cfg.OUTPUT_DIR)
    if not resume:
        remedy = "Continue that run with --resume, or choose another output folder."
        refuse_existing([*(run / name for name in RUN_FILES), *run.glob("model_*.pth")], remedy)
    if (last := last_checkpoint(run)) is None:
        remedy = "The run has no checkpoint to resume from; choose another output folder."
        refuse_existing([run / "model"], remedy)
    saved = load_config(run / "config.yaml") if (run / "config.yaml").exists() else None
    if cfg.SEED < 0:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.SEED = lasting_seed(saved) if saved else comm.all_gather(randbelow(2**31))[0]
    comm.synchronize()
    weights = last or cfg.MODEL.WEIGHTS

    for name in () if cfg.DATASETS.FOLDER else cfg.DATASETS.TRAIN:
        vocabulary_of(name.removesuffix(BASE_SUFFIX))  # so that missing data is named first
    check_trainable(cfg)

    with logging_to(run):
        start = Start.read(cfg.MODEL.WEIGHTS) if cfg.SOLVER.FINE_TUNE and not last else None
        if start:  # without its names, so that the data's are taken
            cfg, vocabulary = resolve(cfg, {"model": start.state})
        else:
            cfg, vocabulary = resolve(cfg, read_checkpoint(weights) if weights else None)
        if saved and (last or last_checkpoint(run / "detector")):
            check_same_model(cfg, saved, run, resuming=True)
        comm.synchronize()
        seed_all_rng((cfg.SEED + comm.get_rank()) % 2**32)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        # Both trainers come first, so that a mistake shows before anything is written.
        trainer, detector = _loaded(cfg, start, resume), None
        is_new = not weights and trains_own_detector(cfg)
        if start.lacks_detector(cfg, vocabulary) if start else is_new:
            detector = _loaded(detector_config(cfg), start, resume)
        summary = trainer.statistics.summary() | {"images trained on": len(trainer.images)}
        logger.info("Training data: %s", ", ".join(f"{n} {what}" for what, n in summary.items()))
        if comm.is_main_process():
            write_text(run / "config.yaml", cfg.dump())
            save_report(summary, run / "data.json")

        if detector:
            logger.info("There is no detector for these classes, so one is trained first.")
            _train_detector(detector, trainer, keeps_own_layers=start is not None)
            del detector
        part = "relation head" if cfg.MODEL.RELATION_ON else "detector"
        logger.info(
            "Training the %s from step %d to %d.", part, trainer.start_iter, trainer.max_iter
        )
        trainer.train()

        if comm.is_main_process():
            save_bundle(run / "model", trainer.bare_model, cfg, vocabulary)
            logger.info("Saved the model to %s", run / "model")
            if cfg.MODEL.RELATION_ON and (gradients := trainer.bare_model.relation_head.gradients):
                classes, share = trainer.statistics.predicates, cfg.MODEL.RELATION.HEAD_FRACTION
                save_report(gradients.report(classes, share), run / "gradients.json")
        return score(cfg, trainer.bare_model, run)


def _loaded(cfg: CfgNode, start: Start | None, resume: bool) -> SceneGraphTrainer:
    trainer = SceneGraphTrainer(cfg)
    if start and not (resume and trainer.checkpointer.has_checkpoint()):
        start.load_into(trainer.bare_model, cfg, trainer.statistics.vocabulary)
    else:
        trainer.resume_or_load(resume)
    return trainer


def _train_detector(
    detector: SceneGraphTrainer, trainer: SceneGraphTrainer, *, keeps_own_layers: bool
) -> None:
    """Train a detector, and put it under the head, whose FC layers may start as copies of its."""
    detector.train()
    if keeps_own_layers:
        trainer.bare_model.load_state_dict(detector.bare_model.state_dict(), strict=False)
    else:
        trainer.checkpointer.load(str(Path(detector.cfg.OUTPUT_DIR, "model_final.pth")), [])


def evaluate(cfg: CfgNode, weights: Path, requested: Collection[str] = ()) -> Reports:
    """Score a checkpoint or bundle, into a new `evaluation` folder under `cfg.OUTPUT_DIR`.

    Args:
        requested: the keys of test-time choices that are meant to differ from the weights' own.
    """
    checkpoint = read_checkpoint(weights)
    if cfg.MODEL.RELATION_ON and not has_relation_head(checkpoint["model"]):
        raise InputError(
            f"{weights} holds no relation head: it is a detector alone, or another program's "
            "model. Set MODEL.WEIGHTS to a trained run's model_final.pth or model folder."
        )
    cfg, vocabulary = resolve(cfg, checkpoint)
    if not (cfg.DATASETS.VAL or cfg.DATASETS.TEST):
        raise InputError("there is nothing to evaluate on. Add a val.json or a test.json.")
    model = model_with_weights(cfg, checkpoint["model"], weights)
    check_same_model(cfg, checkpoint.get("settings", {}), weights, requested)
    for reader in text_readers(model):
        reader.read_with(Language.from_config(cfg).encoder(reader.language), vocabulary)
    folder = comm.all_gather(unused_path(Path(cfg.OUTPUT_DIR, "evaluation")))[0]
    with logging_to(folder):
        logger.info("Evaluating %s into %s", weights, folder)
        return score(cfg, model, folder)
