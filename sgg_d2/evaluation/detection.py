"""COCO's box AP at IoU 0.5, matched image by image instead of holding every box to the end."""

import numpy as np

from sgg_d2.evaluation.matching import IOU_THRESHOLD, Prediction
from sgg_d2.labels import ImageLabels, box_iou

DETECTIONS_PER_CLASS = 100
RECALL_POINTS = np.linspace(0, 1, 101)


class DetectionAP:
    def __init__(self, num_classes: int):
        self.num_true = np.zeros(num_classes, int)
        self.rows: dict[str, np.ndarray] = {}  # by image: (N, 3) class, score and correctness

    def add(self, prediction: Prediction, truth: ImageLabels) -> None:
        self.num_true += np.bincount(truth.classes, minlength=len(self.num_true))
        order = np.argsort(-prediction.scores, kind="stable")
        same_class = prediction.classes[order, None] == prediction.classes[order]
        order = order[np.tril(same_class).sum(axis=1) <= DETECTIONS_PER_CLASS]
        classes = prediction.classes[order]

        iou = box_iou(prediction.boxes[order], truth.boxes) * (classes[:, None] == truth.classes)
        correct = np.zeros(len(order))
        for index in np.flatnonzero((iou >= IOU_THRESHOLD).any(axis=1)):
            best = iou.shape[1] - 1 - iou[index, ::-1].argmax()  # COCO takes the last of equals
            if iou[index, best] >= IOU_THRESHOLD:
                correct[index], iou[:, best] = 1, 0
        self.rows[str(truth.image_id)] = np.c_[classes, prediction.scores[order], correct]

    def merge(self, other: "DetectionAP") -> None:
        self.num_true += other.num_true
        self.rows |= other.rows

    def compute(self, among: np.ndarray | bool = True) -> float | None:
        """Return the mean AP, in percent, over the (C,) flagged classes that have ground truth."""
        if not (scored := (self.num_true > 0) & among).any():
            return None
        # In the order of the ids, so that ties never depend on the order of arrival.
        rows = np.concatenate([self.rows[k] for k in sorted(self.rows, key=lambda k: (len(k), k))])
        rows = rows[np.lexsort((-rows[:, 1], rows[:, 0]))]
        bounds = rows[:, 0].searchsorted(np.arange(len(self.num_true) + 1))
        precisions = []
        for index in np.flatnonzero(scored):
            found = rows[bounds[index] : bounds[index + 1], 2].cumsum()
            precision = np.append(found / np.arange(1, len(found) + 1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            precisions.append(envelope[(found / self.num_true[index]).searchsorted(RECALL_POINTS)])
        return 100 * float(np.mean(precisions))
