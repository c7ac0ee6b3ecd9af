"""Validate during training, and keep the best checkpoint."""

import logging
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm

from sgg_d2.catalog import labels_of
from sgg_d2.engine.loaders import digest_of
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation.open_images import PROTOCOLS
from sgg_d2.modeling.distributed import share_norm_statistics
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.stopping import on_signal, stop_now

logger = logging.getLogger(__name__)


class Validation(HookBase):
    """Scores DATASETS.VAL periodically and at the end; the first one decides model_best.pth.

    detectron2's own hooks would forget the best score on resuming.
    """

    def __init__(self, cfg: CfgNode, statistics: TrainingStatistics):
        self.period, self.metric = cfg.TEST.EVAL_PERIOD, cfg.TEST.BEST_METRIC
        self.best, self.is_owed = -1.0, False
        self.data = digest_of(image for name in cfg.DATASETS.VAL[:1] for image in labels_of(name))
        task, vocabulary = cfg.MODEL.RELATION.TASK, statistics.vocabulary
        blank = PROTOCOLS[cfg.TEST.PROTOCOL](task, vocabulary, statistics=statistics).report()
        if self.metric not in (names := blank.keys() - {"protocol"}):
            raise unknown_name("TEST.BEST_METRIC", self.metric, names)

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done % self.period == 0 or done == self.trainer.max_iter:
            self.validate()

    def validate(self) -> None:
        """This can outlast a cluster's patience, so a signal cuts it short, and it stays owed."""
        trainer, self.is_owed = self.trainer, True
        try:
            with on_signal(stop_now):
                if trainer.signal:
                    stop_now(trainer.signal)
                share_norm_statistics(trainer.bare_model)
                results = [self._score(name) for name in trainer.cfg.DATASETS.VAL]
        except (KeyboardInterrupt, RuntimeError):  # the second, if another rank has stopped first
            trainer.save_step()
            raise
        self.is_owed = False
        if results and results[0]:
            self._keep_if_best(results[0], trainer.iter + 1)
        comm.synchronize()

    def _score(self, name: str) -> dict[str, float]:
        trainer, cfg = self.trainer, self.trainer.cfg
        loader, evaluator = trainer.build_test_loader(cfg, name), trainer.build_evaluator(cfg, name)
        results = inference_on_dataset(trainer.bare_model, loader, evaluator)
        scores = results.get("scene_graph", {})  # on the first rank only
        curves = {f"{name}/{key}": value for key, value in scores.items()}
        trainer.storage.put_scalars(**curves, smoothing_hint=False)
        return scores

    def _keep_if_best(self, scores: dict[str, float], done: int) -> None:
        if (score := scores.get(self.metric, 0.0)) > self.best:  # absent where not applicable
            self.best = score
            self.trainer.checkpointer.save("model_best", iteration=self.trainer.iter)
        logger.info("Step %d: val %s is %.2f, at best %.2f.", done, self.metric, score, self.best)

    def state_dict(self) -> dict[str, Any]:
        return {"metric": self.metric, "best": self.best, "owed": self.is_owed, "data": self.data}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("data", self.data) != self.data:
            raise InputError(
                f"{self.trainer.cfg.OUTPUT_DIR} chose its best checkpoint on another val split. "
                "Resume with that one, or with TEST.EVAL_PERIOD 0."
            )
        self.best = state["best"] if state["metric"] == self.metric else -1.0
        self.is_owed = state.get("owed", False)
