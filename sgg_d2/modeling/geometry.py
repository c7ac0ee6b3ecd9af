"""Codes for where objects and pairs lie."""

import torch
from torch import Tensor

from sgg_d2.modeling.batch import RelationBatch


def box_code(batch: RelationBatch) -> Tensor:
    """Return (N, 9) sizes, centres, corners and areas, as fractions of the image."""
    start, end = batch.boxes[:, :2], batch.boxes[:, 2:]
    size = end - start + 1
    code = torch.cat([size, start + size / 2, start, end], dim=1) / batch.extents.repeat(1, 4)
    return torch.cat([code, code[:, :1] * code[:, 1:2]], dim=1)


def union_boxes(boxes: Tensor, pairs: Tensor) -> Tensor:
    first, second = boxes[pairs[:, 0]], boxes[pairs[:, 1]]
    return torch.cat([first[:, :2].minimum(second[:, :2]), first[:, 2:].maximum(second[:, 2:])], 1)


def _describe(boxes: Tensor) -> Tensor:
    size = boxes[:, 2:] - boxes[:, :2] + 1
    return torch.cat([boxes, boxes[:, :2] + size / 2, size], dim=1)


def pair_geometry(batch: RelationBatch, pairs: Tensor) -> Tensor:
    """Return (P, 32): corners, centre and size of the subject, object, union and intersection.

    The last two add their +1 after scaling. That is the release's slip, and its weights expect it.
    """
    objects = _describe(batch.boxes) / batch.extents.amax(dim=1, keepdim=True).clamp(min=100)
    first, second = objects[pairs[:, 0]], objects[pairs[:, 1]]
    start, end = first[:, :2].maximum(second[:, :2]), first[:, 2:4].minimum(second[:, 2:4])
    shared = _describe(torch.cat([start, end], dim=1)) * (end >= start).all(dim=1, keepdim=True)
    return torch.cat([first, second, _describe(union_boxes(objects[:, :4], pairs)), shared], dim=1)
