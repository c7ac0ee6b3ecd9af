"""detectron2's trainer, for scene graphs, on CPUs as well as GPUs."""

import logging
import shutil
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, SimpleTrainer, TrainerBase, hooks
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, JSONWriter
from torch import nn

from sgg_d2.catalog import statistics_of
from sgg_d2.checkpoint import SceneGraphCheckpointer
from sgg_d2.data.order import seed_step
from sgg_d2.engine import loaders, solver
from sgg_d2.engine.averaging import WeightAverage
from sgg_d2.engine.validation import Validation
from sgg_d2.errors import InputError
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.modeling import Priors, initialize
from sgg_d2.modeling.distributed import share_norm_statistics
from sgg_d2.stopping import Stopped, on_signal
from sgg_d2.text.language import Language

logger = logging.getLogger(__name__)


@contextmanager
def repeatable(device: str) -> Iterator[None]:
    """Without this, CPU threads add up the gradients of indexing in whatever order they come."""
    if device != "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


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
        self.statistics = loaders.counted_part(cfg, statistics_of(cfg.DATASETS.TRAIN))
        self.images = loaders.training_images(cfg, self.statistics)
        self.data_digest = loaders.digest_of(self.images)
        self.signal = 0  # the number of one that has asked to stop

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
        validates = cfg.MODEL.RELATION_ON and cfg.TEST.EVAL_PERIOD > 0
        self.validation = Validation(cfg, self.statistics) if validates else None
        self.register_hooks(self.build_hooks())

    @cached_property
    def loader(self) -> Iterable[list[dict[str, Any]]]:
        """Built at first use, when the weights that fill its cache are loaded."""
        return loaders.build_train_loader(self.cfg, self.images, self.bare_model, self.start_iter)

    def _batches(self) -> Iterator[list[dict[str, Any]]]:
        for step, batch in enumerate(self.loader, self.start_iter):
            seed_step(loaders.lasting_seed(self.cfg), step)
            yield batch

    def build_hooks(self) -> list[HookBase | None]:
        # Those with a state come before any saving, so that it is in the checkpoint.
        steps = self.cfg.SOLVER.AVERAGED_SHARE * self.max_iter
        average = WeightAverage(self.bare_model, steps) if steps > 0 else None
        result = [hooks.IterationTimer(), hooks.LRScheduler(), average, self.validation]
        if comm.is_main_process():
            result += [
                hooks.PeriodicCheckpointer(self.checkpointer, self.cfg.SOLVER.CHECKPOINT_PERIOD),
                hooks.PeriodicWriter(self.build_writers(), period=20),
            ]
        return [*result, hooks.CallbackHook(after_step=SceneGraphTrainer._stop_if_asked)]

    def _stop_if_asked(self) -> None:
        if number := max(comm.all_gather(self.signal)):
            self.save_step()
            comm.synchronize()
            raise Stopped(number)

    def save_step(self) -> None:
        self.checkpointer.save(f"model_{self.iter:07d}", iteration=self.iter)
        logger.info("Saved step %d. Continue with --resume.", self.iter + 1)

    def train(self) -> None:
        """Train to the last step. SIGTERM and Ctrl-C save after the present one, and raise."""
        if self.validation and self.validation.is_owed:
            with EventStorage(self.iter) as self.storage:
                self.validation.validate()
                if comm.is_main_process():
                    with closing(JSONWriter(f"{self.cfg.OUTPUT_DIR}/metrics.json")) as curves:
                        curves.write()
        if self.start_iter < self.max_iter:
            self._run_steps()
        if Path(self.checkpointer.get_checkpoint_file()).name != "model_final.pth":
            self.checkpointer.save("model_final", iteration=self.iter)
        if self.signal:
            raise Stopped(self.signal)
        share_norm_statistics(self.bare_model)
        comm.synchronize()
        if comm.is_main_process():
            shutil.rmtree(Path(self.cfg.OUTPUT_DIR, loaders.RUN_CACHE), ignore_errors=True)

    def _run_steps(self) -> None:
        _ = self.loader  # whose cache takes a while to fill, and needs no saving
        try:
            with on_signal(partial(setattr, self, "signal")), repeatable(self.cfg.MODEL.DEVICE):
                TrainerBase.train(self, self.start_iter, self.max_iter)
            self.iter = self.max_iter - 1  # which detectron2 leaves one further
        except FloatingPointError as error:
            raise InputError(
                f"training diverged at step {self.iter}: {error}\nEarlier checkpoints in "
                f"{self.cfg.OUTPUT_DIR} are intact. Lower the learning rate."
            ) from None

    def state_dict(self) -> dict[str, Any]:
        # Releases of detectron2 differ in whether, and where, they save the optimizer.
        state = TrainerBase.state_dict(self) | {"optimizer": self.optimizer.state_dict()}
        return state | {"data": self.data_digest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the step and the optimizer's moments. The rates are the present config's."""
        if (done := state_dict["iteration"] + 1) > self.max_iter:
            raise InputError(f"{self.cfg.OUTPUT_DIR} is at step {done}, past SOLVER.MAX_ITER.")
        if state_dict.get("data", self.data_digest) != self.data_digest:
            raise InputError(
                f"{self.cfg.OUTPUT_DIR} was trained on other photos or annotations, or in another "
                "order. Resume with its own data, or start a new run --from its last checkpoint."
            )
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
