"""Suppression that changes labels instead of deleting boxes or pairs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.ops import box_iou

from sgg_d2.modeling.inclusive import grow

RELATION_IOU = 0.6


def _assign(probs: Tensor, rivals_of: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Give each row a column, surest first, and deny that column to the row's (rows, 1) rivals."""
    remaining = probs.clone()
    labels = probs.new_zeros(len(probs), dtype=torch.int64)
    for _ in range(len(probs)):
        best = remaining.argmax().view(1)  # one-element indices keep a GPU from synchronising
        row, label = best // probs.shape[1], best % probs.shape[1]
        labels[row] = label
        column = remaining[:, label]
        remaining[:, label] = torch.where(rivals_of(row, label), column.clamp(max=0), column)
        remaining[row] = -1
    return labels


def late_nms(probs: Tensor, class_boxes: Tensor, threshold: float) -> Tensor:
    """Label one image's objects so that boxes which overlap differ in class.

    Args:
        probs: (N, C) foreground probabilities.
        class_boxes: (N, C, 4) inclusive corners.
    """
    boxes = grow(class_boxes, 1).transpose(0, 1)
    return _assign(
        probs, lambda row, label: box_iou(boxes[label][0], boxes[label, row]) >= threshold
    )


def relation_nms(probs: Tensor, pairs: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
    """Choose among (P, R - 1) foreground predicates so that look-alike pairs differ."""
    boxes = grow(boxes, 1)
    alike = (box_iou(boxes, boxes) >= RELATION_IOU) & (classes[:, None] == classes)
    # A pair of objects without look-alikes has no rival, and keeps its best predicate.
    contested = (alike.sum(dim=1) > 1)[pairs].any(dim=1)
    subjects, objects = pairs[contested].T
    choices = probs.argmax(dim=1)
    choices[contested] = _assign(
        probs[contested],
        lambda row, _: (
            alike[subjects[:, None], subjects[row]] & alike[objects[:, None], objects[row]]
        ),
    )
    return choices
