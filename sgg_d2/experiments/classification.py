"""Long-tailed image classification (HP appendix, section 7.1), with the predicate head's parts."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import TrainingSampler
from detectron2.engine import SimpleTrainer, hooks
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import CommonMetricPrinter
from torch import Tensor, nn
from torchvision.transforms import v2

from sgg_d2.engine.checks import check_settings
from sgg_d2.engine.combinations import check_combination
from sgg_d2.engine.logs import logging_to
from sgg_d2.engine.resolve import fill_in_language, fill_in_steps
from sgg_d2.engine.run import RUN_FILES
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.errors import InputError
from sgg_d2.evaluation import save_report
from sgg_d2.experiments.image_sets import Images, load_images
from sgg_d2.experiments.resnet import WIDTHS, cifar_resnet
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.modeling import Priors, initialize
from sgg_d2.modeling.long_tail import ClassHead
from sgg_d2.outputs import refuse_existing, write_text
from sgg_d2.precision import use_bf16
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.text.language import Language

logger = logging.getLogger(__name__)

ERRORS = ("balanced_error", "head_error", "tail_error")


class ImageClassifier(nn.Module):
    """Takes (B, 3, H, W) uint8 pixels and (B,) classes. Returns losses, or probabilities."""

    def __init__(self, cfg: CfgNode):
        super().__init__()
        self.normalize = v2.Normalize(cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        self.network = cifar_resnet(cfg.MODEL.RESNETS.DEPTH)
        self.head = ClassHead(cfg, WIDTHS[-1], has_background=False)
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.bf16 = use_bf16("auto" if cfg.SOLVER.AMP.ENABLED else "fp32", self.device)
        self.to(self.device)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Any:
        pixels, labels = (tensor.to(self.device) for tensor in batch)
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            features = self.network(self.normalize(pixels.float()))
            if self.training:
                return self.head.losses(features, labels + 1)
            return self.head(features)[:, 1:]


def classify(cfg: CfgNode, trials: int) -> dict[str, Any]:
    """Train and test `trials` times, with consecutive seeds, and save the mean errors."""
    run, options = Path(cfg.OUTPUT_DIR), cfg.DATASETS.LONG_TAIL
    taken = (run / name for name in (*RUN_FILES, "test_metrics.json"))
    refuse_existing(taken, "Choose another output folder.")
    check_settings(cfg)
    check_combination(cfg, over_objects=True)
    if not options.NAME or cfg.MODEL.RESNETS.DEPTH not in range(8, 1203, 6):
        raise InputError(
            "classifying takes DATASETS.LONG_TAIL.NAME, and a MODEL.RESNETS.DEPTH of 8, 14, 20... "
            "Start from a config such as longtail/cifar10."
        )
    train, test, names = load_images(options.NAME)
    train = train.long_tailed(options.IMBALANCE)
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(names)
    fill_in_language(cfg.MODEL)
    fill_in_steps(cfg.SOLVER, len(train.labels))
    # For counting, the training set is one image with every sample for an object.
    samples = ImageLabels(0, "", 0, 0, np.empty((0, 4)), train.labels, np.empty((0, 3), int))
    statistics = TrainingStatistics([samples], Vocabulary.of(names, []))
    priors = Priors(statistics, Language.from_config(cfg), over_objects=True)
    is_tail = priors.classes.is_tail(cfg.MODEL.RELATION.HEAD_FRACTION)[1:]

    with logging_to(run):
        results = []
        for trial in range(trials):
            seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + trial)
            errors = _class_errors(_train(cfg, train, priors), test)
            means = errors.mean(), errors[~is_tail].mean(), errors[is_tail].mean()
            results.append(dict(zip(ERRORS, map(float, means), strict=True)))
            logger.info("Trial %d: balanced error %.2f", trial + 1, errors.mean())
    protocol = {"name": options.NAME, "imbalance": options.IMBALANCE, "images": len(test.labels)}
    report = {key: float(np.mean([result[key] for result in results])) for key in ERRORS} | {
        "trials": results,
        "protocol": protocol | {"training_counts": priors.classes.by_name()},
    }
    write_text(run / "config.yaml", cfg.dump())
    save_report(report, run / "test_metrics.json")
    return report


def _tensors(images: Images) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(images.pixels).permute(0, 3, 1, 2), torch.from_numpy(images.labels)


def _batches(cfg: CfgNode, images: Images) -> Iterator[tuple[Tensor, Tensor]]:
    pixels, labels = _tensors(images)
    side, flips = pixels.shape[-1], cfg.INPUT.RANDOM_FLIP == "horizontal"
    augment = v2.Compose([v2.RandomCrop(side, side // 8), v2.RandomHorizontalFlip(0.5 * flips)])
    order = iter(TrainingSampler(len(labels)))
    while rows := [int(row) for row in islice(order, cfg.SOLVER.IMS_PER_BATCH)]:
        yield torch.stack([augment(image) for image in pixels[rows]]), labels[rows]


def _train(cfg: CfgNode, images: Images, priors: Priors) -> ImageClassifier:
    model = ImageClassifier(cfg)
    initialize(model, priors)
    optimizer = SceneGraphTrainer.build_optimizer(cfg, model)
    trainer = SimpleTrainer(model, _batches(cfg, images), optimizer)
    scheduler = SceneGraphTrainer.build_lr_scheduler(cfg, optimizer)
    progress = hooks.PeriodicWriter([CommonMetricPrinter(cfg.SOLVER.MAX_ITER)], period=200)
    trainer.register_hooks([hooks.LRScheduler(optimizer, scheduler), progress])
    try:
        trainer.train(0, cfg.SOLVER.MAX_ITER)
    except FloatingPointError:
        raise InputError(f"training diverged at step {trainer.iter}. Lower the rate.") from None
    return model.eval()


@torch.no_grad()
def _class_errors(model: ImageClassifier, images: Images) -> np.ndarray:
    """Return each class's error, in percent."""
    batches = zip(*(tensor.split(500) for tensor in _tensors(images)), strict=True)
    predicted = torch.cat([model(batch).argmax(dim=1) for batch in batches]).cpu().numpy()
    return 100 * np.bincount(images.labels, predicted != images.labels) / np.bincount(images.labels)
