"""detectron2's trainer, for scene graphs, on CPUs as well as GPUs."""

import shutil
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, SimpleTrainer, TrainerBase, hooks
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm
from torch import nn

from sgg_d2.checkpoint import SceneGraphCheckpointer
from sgg_d2.engine import loaders, solver
from sgg_d2.engine.validation import Validation
from sgg_d2.errors import InputError
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.modeling import Priors, initialize
from sgg_d2.modeling.distributed import share_norm_statistics
from sgg_d2.text.language import Language


class SceneGraphTrainer(DefaultTrainer):
    """Trains the relation head, or with `MODEL.RELATION_ON` off, the detector."""

    def __init__(self, cfg: CfgNode):
        # DefaultTrainer's constructor needs CUDA for mixed precision and for several processes.
        TrainerBase.__init__(self)
        self.cfg = cfg
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        batch_size, world_size = cfg.SOLVER.IMS_PER_BATCH, comm.get_world_size()
        if batch_size % world_size:
            raise InputError(
                f"IMS_PER_BATCH is {batch_size}, which {world_size} processes can't share."
            )
        self.statistics = loaders.training_statistics(cfg)
        self.images = loaders.training_images(cfg, self.statistics)

        self.bare_model = model = self.build_model(cfg)
        language = Language.from_config(cfg)
        initialize(model, Priors(self.statistics, language, over_objects=not cfg.MODEL.RELATION_ON))
        optimizer = self.build_optimizer(cfg, model)
        parallel = create_ddp_model(
            model,
            device_ids=None,
            broadcast_buffers=False,
            find_unused_parameters=True,  # a rank may see no pair at all
        )
        self._trainer = SimpleTrainer(parallel, self._batches(), optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = SceneGraphCheckpointer(
            model, cfg, self.statistics.vocabulary, trainer=weakref.proxy(self)
        )
        self.register_hooks(self.build_hooks())

    def _batches(self) -> Iterator[list[dict[str, Any]]]:
        """Build the loader at the first step, when the weights that fill its cache are loaded."""
        yield from loaders.build_train_loader(self.cfg, self.images, self.bare_model)

    def build_hooks(self) -> list[HookBase]:
        cfg = self.cfg
        result = [hooks.IterationTimer(), hooks.LRScheduler()]
        if cfg.MODEL.RELATION_ON and cfg.TEST.EVAL_PERIOD > 0:  # first, so that its state is saved
            result.append(Validation(cfg, self.statistics))
        if comm.is_main_process():
            result.append(
                hooks.PeriodicCheckpointer(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD)
            )
        if comm.is_main_process():
            result.append(hooks.PeriodicWriter(self.build_writers(), period=20))
        return result

    def train(self) -> None:
        try:
            if self.start_iter < self.max_iter:
                TrainerBase.train(self, self.start_iter, self.max_iter)
        except FloatingPointError as error:
            raise InputError(
                f"training diverged at step {self.iter}: {error}\nEarlier checkpoints in "
                f"{self.cfg.OUTPUT_DIR} are intact. Lower the learning rate."
            ) from None
        share_norm_statistics(self.bare_model)
        comm.synchronize()
        if comm.is_main_process():
            shutil.rmtree(Path(self.cfg.OUTPUT_DIR, loaders.RUN_CACHE), ignore_errors=True)

    def state_dict(self) -> dict[str, Any]:
        # Releases of detectron2 differ in whether, and where, they save the optimizer.
        return TrainerBase.state_dict(self) | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the step and the optimizer's moments. The rates are the present config's."""
        if (done := state_dict["iteration"] + 1) > self.max_iter:
            raise InputError(f"{self.cfg.OUTPUT_DIR} is at step {done}, past SOLVER.MAX_ITER.")
        groups, rates = self.optimizer.state_dict()["param_groups"], self.scheduler.base_lrs
        TrainerBase.load_state_dict(self, state_dict)
        self.optimizer.load_state_dict(state_dict["optimizer"] | {"param_groups": groups})
        self.scheduler.base_lrs = rates
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return solver.build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """Accept a schedule cut shorter than its warm-up and steps, for a trial run."""
        cfg = cfg.clone()
        cfg.defrost()
        cfg.SOLVER.WARMUP_ITERS = min(cfg.SOLVER.WARMUP_ITERS, cfg.SOLVER.MAX_ITER - 1)
        cfg.SOLVER.STEPS = sorted({s for s in cfg.SOLVER.STEPS if 0 < s < cfg.SOLVER.MAX_ITER})
        return super().build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        return loaders.build_test_loader(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> SceneGraphEvaluator:
        relation = cfg.MODEL.RELATION
        return SceneGraphEvaluator(
            dataset_name,
            relation.TASK,
            protocol=cfg.TEST.PROTOCOL,
            head_fraction=relation.HEAD_FRACTION,
            zero_shot_file=cfg.TEST.ZERO_SHOT_FILE or None,
        )
