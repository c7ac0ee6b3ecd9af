"""What is timed. Each job runs in a process of its own, so that its peak memory is its own."""

import pickle
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from detectron2.utils.events import EventStorage
from torch.nn import functional as F

from sgg_d2.benchmark import workloads
from sgg_d2.benchmark.timing import Stages, count_flops, median_seconds, now, peak_memory
from sgg_d2.checkpoint import save_bundle
from sgg_d2.engine.loaders import build_train_loader
from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.engine.trainer import repeatable
from sgg_d2.evaluation import SceneGraphMetrics
from sgg_d2.kernels import fast_linear
from sgg_d2.labels import ImageLabels
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.precision import without_tf32
from sgg_d2.settings import load_config
from sgg_d2.statistics import TrainingStatistics

Result = dict[str, Any]

EVALUATED_IMAGES = 200
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Job:
    """`scratch` holds the `images`, as `data`, and the bundle, as `model`."""

    cfg: CfgNode
    scratch: Path
    precision: str
    images: list[ImageLabels]
    repeats: int
    compile: bool = False


@torch.no_grad()
def yardstick(job: Job) -> Result:
    """Time stock detectron2's X-101 FPN backbone in float32."""
    device = torch.device(job.cfg.MODEL.DEVICE)
    backbone = build_backbone(load_config("VG/penet")).to(device).eval()
    image = torch.randn(1, 3, 608, 800, device=device)
    with without_tf32():
        return {"seconds": median_seconds(partial(backbone, image), job.repeats)}


def matrix_rate(job: Job) -> Result:
    """Time one large product."""
    device = torch.device(job.cfg.MODEL.DEVICE)
    size, dtype = 2048 if device.type == "cpu" else 8192, DTYPES[job.precision]
    matrix = torch.randn(size, size, device=device).to(dtype)
    with fast_linear(device):
        taken = median_seconds(partial(F.linear, matrix, matrix), 19)
    return {f"{job.precision}_gflops": 2e-9 * size**3 / taken}


def write_bundle(job: Job) -> Result:
    trainer = workloads.random_trainer(job.cfg, job.scratch)
    save_bundle(job.scratch / "model", trainer.bare_model, trainer.cfg, workloads.NAMES)
    return {}


def _watch(stages: Stages, model: SceneGraphRCNN) -> None:
    head = model.relation_head
    stages.watch("backbone", model.folded.copy)
    stages.watch("proposals", model.proposal_generator)
    stages.watch("detections", model.roi_heads, "detect")
    stages.watch("object features", head.regions, "objects")
    stages.watch("context", head.context)
    stages.watch("union features", head.regions.union)
    for method in ("prepare", "forward"):
        stages.watch("embedding", head.embedding, method)
    stages.watch("classifier", head.classifier, "forward_train" if model.training else "score")
    stages.watch("ranking", head, "rank")


def inference(job: Job) -> Result:
    """From a JPEG file to its ranked triples, with every pair scored."""
    start = now()
    predictor = SceneGraphPredictor(
        job.scratch / "model",
        precision=job.precision,
        device=job.cfg.MODEL.DEVICE,
        compile=job.compile,
    )
    result: Result = {"load_seconds": now() - start}
    photos = []
    for image in job.images[:32]:
        boxes, classes = image.given(predictor.task)
        labels = None if classes is None else [workloads.NAMES.objects[c] for c in classes]
        photos.append((job.scratch / "data/images" / image.file_name, boxes, labels))

    def predict() -> None:
        graph = predictor(*photos[0])
        result["objects"] = len(graph.instances)
        graph.triples()

    result |= {"seconds": median_seconds(predict, job.repeats)} | peak_memory()
    if predictor.model.device.type != "cpu":
        taken = median_seconds(lambda: list(predictor.stream(photos)), 3)
        result["images_per_second"] = len(photos) / taken
    if job.compile:  # watching would compile it again
        return result
    stages = Stages()
    _watch(stages, predictor.model)
    stages.watch("reading", predictor, "prepare")
    return result | {"stages": stages.measure(predict, "rest"), "flops": count_flops(predict)}


def training(job: Job) -> Result:
    """One step of the real trainer, with its loading: of JPEGs, or of a config's cached maps."""
    trainer = workloads.random_trainer(job.cfg, job.scratch)
    trainer.bare_model.precision = job.precision
    with EventStorage(), repeatable(job.cfg.MODEL.DEVICE):
        trainer.run_step()  # the first, which allocates, is not warm-up enough
        taken = median_seconds(trainer.run_step, job.repeats)
        result = {"seconds": taken, "images_per_second": job.cfg.SOLVER.IMS_PER_BATCH / taken}
        result |= peak_memory()
        stages = Stages()
        _watch(stages, trainer.bare_model)
        stages.watch("other layers and losses", trainer.bare_model)
        stages.watch("optimizer", trainer.optimizer, "step")
        times = stages.measure(trainer.run_step, "backward and loading")
        return result | {"stages": times, "flops": count_flops(trainer.run_step)}


def loading(job: Job) -> Result:
    """The training loader alone, with its workers."""
    trainer = workloads.random_trainer(job.cfg, job.scratch)
    batches = iter(build_train_loader(trainer.cfg, trainer.images, trainer.bare_model))
    taken = median_seconds(lambda: [next(batches) for _ in range(20)], job.repeats) / 20
    return {"seconds": taken, "images_per_second": job.cfg.SOLVER.IMS_PER_BATCH / taken}


def evaluation(job: Job) -> Result:
    """Every SGDet metric of one image with 80 objects and all their pairs."""
    images = [workloads.labelled_image(number, 12) for number in range(4)]
    cases = [(workloads.guess(image, 80), image) for image in images]
    statistics = TrainingStatistics(images[:2], workloads.NAMES)
    metrics = SceneGraphMetrics("sgdet", workloads.NAMES, statistics=statistics)

    def score() -> None:
        for number in range(EVALUATED_IMAGES):
            prediction, truth = cases[number % len(cases)]
            metrics.add(prediction, replace(truth, image_id=metrics.counts["images"]))

    taken = median_seconds(score, job.repeats) / EVALUATED_IMAGES
    values = np.random.default_rng(0).random(316_000, np.float32)
    return peak_memory() | {
        "seconds": taken,
        "objects": 80,
        "argsorts": taken / median_seconds(values.argsort, 9),
        "kb_per_image": len(pickle.dumps(metrics)) / metrics.counts["images"] / 1000,
    }
