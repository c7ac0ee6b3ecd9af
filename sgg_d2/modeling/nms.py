"""Suppression that changes labels instead of deleting boxes or pairs.

Each step depends on the last and is tiny, so they run on the CPU, after one copy from the device.
The loops are scripted in tracing, which would otherwise fix their lengths.
"""

import torch
from torch import Tensor

RELATION_IOU = 0.6


def _iou(first: Tensor, second: Tensor) -> Tensor:
    """Of inclusive corners, along the last axis."""
    start, end = first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])
    axis = start.dim() - 1  # onnxruntime doesn't reduce an empty tensor along a negative axis
    shared = (end - start + 1).clamp(min=0).prod(dim=axis)
    areas = [(x[..., 2:] - x[..., :2] + 1).prod(dim=x.dim() - 1) for x in (first, second)]
    return shared / (areas[0] + areas[1] - shared)


def _surest(remaining: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (1,) row and column of the highest of (N, C) values, given each row's `best`."""
    row = best.argmax(dim=0, keepdim=True)
    return row, remaining[row].argmax(dim=1)


def _settle(
    remaining: Tensor, best: Tensor, row: Tensor, column: Tensor, is_rival: Tensor
) -> tuple[Tensor, Tensor]:
    """Take a row out of the contest, and deny its column to the rivals that are still in."""
    best = best.scatter(0, row, -1.0)
    rivals = (is_rival & (best > 0)).nonzero()[:, 0]
    denied = remaining[rivals].masked_fill(torch.arange(remaining.shape[1]) == column, 0.0)
    remaining[rivals] = denied
    return remaining, best.scatter(0, rivals, denied.amax(dim=1))


@torch.jit.script_if_tracing
def _label_objects(probs: Tensor, class_boxes: Tensor, threshold: float) -> Tensor:
    remaining, best, labels = probs.clone(), probs.amax(dim=1), probs.argmax(dim=1)
    for _ in range(probs.shape[0]):
        row, label = _surest(remaining, best)
        boxes = class_boxes.index_select(1, label)[:, 0]
        remaining, best = _settle(remaining, best, row, label, _iou(boxes[row], boxes) >= threshold)
        labels = labels.scatter(0, row, label)
    return labels


@torch.jit.script_if_tracing
def _label_pairs(probs: Tensor, pairs: Tensor, alike: Tensor) -> Tensor:
    remaining, best, labels = probs.clone(), probs.amax(dim=1), probs.argmax(dim=1)
    subjects, objects = pairs[:, 0], pairs[:, 1]
    for _ in range(probs.shape[0]):
        row, label = _surest(remaining, best)
        is_rival = alike[subjects[row]][0][subjects] & alike[objects[row]][0][objects]
        remaining, best = _settle(remaining, best, row, label, is_rival)
        labels = labels.scatter(0, row, label)
    return labels


def late_nms(probs: Tensor, class_boxes: Tensor, threshold: float) -> Tensor:
    """Label one image's objects, surest first, so that boxes which overlap differ in class.

    Args:
        probs: (N, C) foreground probabilities.
        class_boxes: (N, C, 4) inclusive corners.
    """
    return _label_objects(probs.detach().cpu(), class_boxes.cpu(), threshold).to(probs.device)


def relation_nms(probs: Tensor, pairs: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
    """Choose among (P, R - 1) foreground predicates so that look-alike pairs differ."""
    scores, ends, corners, labels = (x.detach().cpu() for x in (probs, pairs, boxes, classes))
    alike = (_iou(corners[:, None], corners) >= RELATION_IOU) & (labels[:, None] == labels)
    contested = (alike.sum(dim=1) > 1)[ends].any(dim=1).nonzero()[:, 0]
    choices = scores.argmax(dim=1)
    for rows in [contested] if torch.jit.is_tracing() else _contests(alike, ends, contested):
        choices = choices.scatter(0, rows, _label_pairs(scores[rows], ends[rows], alike))
    return choices.to(probs.device)


def _contests(alike: Tensor, pairs: Tensor, rows: Tensor) -> list[Tensor]:
    """Split rows into groups with no rival outside them, since a step costs its group's size."""
    if len(rows) == 0:
        return []
    from scipy.sparse.csgraph import connected_components

    clusters = torch.from_numpy(connected_components(alike.numpy())[1]).long()
    kinds, order = (clusters[pairs[rows]] @ torch.tensor([len(alike), 1])).sort(stable=True)
    return list(rows[order].split(kinds.unique_consecutive(return_counts=True)[1].tolist()))
