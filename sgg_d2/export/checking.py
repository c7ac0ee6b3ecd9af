"""Run an exported file beside the predictor, on frames unlike the one that it was traced with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.export.runtime import Arrays, run_file
from sgg_d2.export.tracing import INPUTS

TRIALS = ((97, 131, 0), (333, 250, 1), (700, 1100, 9))  # height, width and objects
COMPARED = 20  # of the best relations


@dataclass(frozen=True)
class Frame:
    rgb: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray

    @classmethod
    def random(cls, height: int, width: int, count: int, num_classes: int) -> "Frame":
        """Return `count` coloured boxes on grey, with a grain, since flat areas give tied boxes."""
        rng = np.random.default_rng(count)
        starts = rng.uniform(0, 0.6, (count, 2))
        boxes = np.c_[starts, starts + rng.uniform(0.1, 0.4, (count, 2))] * ([width, height] * 2)
        image = Image.new("RGB", (width, height), "grey")
        for box in boxes:
            image.paste(tuple(rng.integers(256, size=3).tolist()), box.astype(int).tolist())
        rgb = np.array(image) ^ rng.integers(16, size=(height, width, 3), dtype=np.uint8)
        return cls(rgb, boxes.astype(np.float32), rng.integers(num_classes, size=count))

    def inputs(self, task: str) -> Arrays:
        return dict(zip(INPUTS[task], (self.rgb, self.boxes, self.labels), strict=False))


def worst_difference(path: Path, predictor: SceneGraphPredictor, task: str) -> float:
    frames = [Frame.random(*trial, len(predictor.vocabulary.objects)) for trial in TRIALS]
    outputs = run_file(path, [frame.inputs(task) for frame in frames])
    pairs = zip(frames, outputs, strict=True)
    return float(np.max([_difference(found, predictor, task, frame) for frame, found in pairs]))


def _difference(found: Arrays, predictor: SceneGraphPredictor, task: str, frame: Frame) -> float:
    """Return the median gap between the two's best scores, as a share of the very best.

    A median, since rounding can tip a near tie between detections, and with it a few relations.
    """
    inputs = frame.inputs(task)
    graph = predictor(
        frame.rgb[:, :, ::-1],
        inputs.get("boxes"),
        inputs.get("labels"),
        class_names=predictor.vocabulary.objects,
    )
    theirs, ours = found["scores"][:COMPARED], graph.scores.numpy()[:COMPARED]
    if len(theirs) != len(ours):
        return 1.0
    return float(np.median(np.abs(theirs - ours)) / max(ours[0], 1e-6)) if len(ours) else 0.0
