"""Validate during training, and keep the best checkpoint."""

import logging
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm

from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.open_images import PROTOCOLS
from sgg_d2.modeling.distributed import share_norm_statistics
from sgg_d2.statistics import TrainingStatistics

logger = logging.getLogger(__name__)


class Validation(HookBase):
    """Scores DATASETS.VAL periodically and at the end; the first one decides model_best.pth.

    detectron2's own hooks would forget the best score on resuming.
    """

    def __init__(self, cfg: CfgNode, statistics: TrainingStatistics):
        self.period, self.metric = cfg.TEST.EVAL_PERIOD, cfg.TEST.BEST_METRIC
        self.best = -1.0
        task, vocabulary = cfg.MODEL.RELATION.TASK, statistics.vocabulary
        blank = PROTOCOLS[cfg.TEST.PROTOCOL](task, vocabulary, statistics=statistics).report()
        if self.metric not in (names := blank.keys() - {"protocol"}):
            raise unknown_name("TEST.BEST_METRIC", self.metric, names)

    def after_step(self) -> None:
        trainer, cfg = self.trainer, self.trainer.cfg
        done = trainer.iter + 1
        if done % self.period and done < trainer.max_iter:
            return
        share_norm_statistics(trainer.bare_model)
        for index, name in enumerate(cfg.DATASETS.VAL):
            loader, evaluator = (
                trainer.build_test_loader(cfg, name),
                trainer.build_evaluator(cfg, name),
            )
            results = inference_on_dataset(trainer.bare_model, loader, evaluator)
            scores = results.get("scene_graph", {})  # on the first rank only
            curves = {f"{name}/{key}": value for key, value in scores.items()}
            trainer.storage.put_scalars(**curves, smoothing_hint=False)
            if index == 0 and scores:
                self._keep_if_best(scores, done)
        comm.synchronize()

    def _keep_if_best(self, scores: dict[str, float], done: int) -> None:
        if (score := scores.get(self.metric, 0.0)) > self.best:  # absent where not applicable
            self.best = score
            self.trainer.checkpointer.save("model_best", iteration=self.trainer.iter)
        logger.info("Step %d: val %s is %.2f, at best %.2f.", done, self.metric, score, self.best)

    def state_dict(self) -> dict[str, Any]:
        return {"metric": self.metric, "best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state["best"] if state["metric"] == self.metric else -1.0
