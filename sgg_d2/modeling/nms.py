"""Suppression that changes labels instead of deleting boxes or pairs.

Each step depends on the last and is tiny, so they run in NumPy, after one copy from the device.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sgg_d2.labels import box_iou

RELATION_IOU = 0.6


def _assign(probs: np.ndarray, rivals_of: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """Give each row a column, surest first, and deny that column to the rows flagged its rivals."""
    remaining, best, labels = probs.copy(), probs.max(axis=1), np.zeros(len(probs), np.int64)
    for _ in range(len(probs)):
        row = int(best.argmax())
        label = labels[row] = int(remaining[row].argmax())
        remaining[row] = best[row] = -1
        rivals = np.flatnonzero(rivals_of(row, label) & (best > 0))
        remaining[rivals, label] = 0
        best[rivals] = remaining[rivals].max(axis=1)
    return labels


def late_nms(probs: Tensor, class_boxes: Tensor, threshold: float) -> Tensor:
    """Label one image's objects so that boxes which overlap differ in class.

    Args:
        probs: (N, C) foreground probabilities.
        class_boxes: (N, C, 4) inclusive corners.
    """
    boxes = class_boxes.numpy(force=True)
    labels = _assign(
        probs.numpy(force=True),
        lambda row, label: box_iou(boxes[row : row + 1, label], boxes[:, label])[0] >= threshold,
    )
    return torch.from_numpy(labels).to(probs.device)


def relation_nms(probs: Tensor, pairs: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
    """Choose among (P, R - 1) foreground predicates so that look-alike pairs differ."""
    scores, ends, corners, labels = (x.numpy(force=True) for x in (probs, pairs, boxes, classes))
    alike = (box_iou(corners, corners) >= RELATION_IOU) & (labels[:, None] == labels)
    # Only pairs whose subjects have a class in common, and whose objects do, can be rivals.
    contested = np.flatnonzero((alike.sum(axis=1) > 1)[ends].any(axis=1))
    kinds = labels[ends[contested]] @ [labels.max(initial=0) + 1, 1]
    order, choices = kinds.argsort(kind="stable"), scores.argmax(axis=1)
    for rows in np.split(contested[order], np.flatnonzero(np.diff(kinds[order])) + 1):
        choices[rows] = _assign(scores[rows], partial(_look_alikes, alike, *ends[rows].T))
    return torch.from_numpy(choices).to(probs.device)


def _look_alikes(
    alike: np.ndarray, subjects: np.ndarray, objects: np.ndarray, row: int, label: int
) -> np.ndarray:
    return alike[subjects[row]][subjects] & alike[objects[row]][objects]
