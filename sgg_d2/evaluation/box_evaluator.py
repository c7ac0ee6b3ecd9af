"""A detector's AP50 on all, head and tail classes, as a detectron2 evaluator."""

from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from sgg_d2.catalog import labels_of
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.matching import Prediction
from sgg_d2.statistics import ClassCounts


class BoxEvaluator(DatasetEvaluator):
    """Scores each output's `instances`. After :meth:`evaluate`, `self.report` has the result."""

    def __init__(self, dataset_name: str, classes: ClassCounts, head_fraction: float):
        """`classes` are the training set's."""
        self.split = MetadataCatalog.get(dataset_name).get("split", dataset_name)
        self.truth = {image.image_id: image for image in labels_of(dataset_name)}
        self.classes, self.is_tail = classes, classes.is_tail(head_fraction)[1:]
        self.reset()

    def reset(self) -> None:
        self.detection = DetectionAP(len(self.is_tail))
        self.report: dict[str, Any] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            found = output["instances"].to("cpu")
            boxes, scores = found.pred_boxes.tensor.double(), found.scores.double()
            columns = boxes.numpy(), found.pred_classes.numpy(), scores.numpy()
            self.detection.add(
                Prediction(*columns, np.empty((0, 3))), self.truth[image["image_id"]]
            )

    def evaluate(self) -> dict[str, dict[str, float]]:
        ranks = comm.gather(self.detection)
        if not comm.is_main_process():
            return {}
        total = DetectionAP(len(self.is_tail))
        for rank in ranks:
            total.merge(rank)
        groups = {"head_AP50": ~self.is_tail, "tail_AP50": self.is_tail}
        scores = {"AP50": total.compute()} | {k: total.compute(rows) for k, rows in groups.items()}
        self.report = scores | {
            "protocol": {
                "name": "detection",
                "split": self.split,
                "images": len(self.truth),
                "head_classes": np.array(self.classes.names[1:])[~self.is_tail].tolist(),
                "training_counts": self.classes.by_name(),
            }
        }
        return {"detection": {name: ap for name, ap in scores.items() if ap is not None}}
