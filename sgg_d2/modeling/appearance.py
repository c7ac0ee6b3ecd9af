"""A little of what things look like, from the frozen maps' means over boxes.

A few hundred photos are soon learned by heart, so little gets through, and not every time.
"""

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import convert_boxes_to_pooler_format
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.geometry import union_boxes
from sgg_d2.modeling.inclusive import extent
from sgg_d2.modeling.layers import BatchNorm
from sgg_d2.modeling.pooling import GatherAlign


def _mean_pooler(shape: ShapeSpec) -> GatherAlign:
    return GatherAlign((1, 1), 1 / shape.stride, 4, True)


class Appearance(nn.Module):
    """Of each object, and of its whole scene."""

    def __init__(self, shapes: list[ShapeSpec], dim: int, *, width: int, dropout: float):
        super().__init__()
        self.poolers = nn.ModuleList(map(_mean_pooler, shapes))
        channels = sum(shape.channels for shape in shapes)
        self.norm = BatchNorm(channels, eps=1e-3, momentum=0.05)
        self.object, self.scene = (
            nn.Sequential(
                *(nn.Dropout(dropout), nn.Linear(channels, width), nn.Linear(width, dim)),
                nn.Dropout1d(dropout / 2),  # of whole rows
            )
            for _ in range(2)
        )

    def forward(self, maps: list[Tensor], objects: list[Instances]) -> Tensor:
        scenes = [(extent(x.image_size) * torch.tensor([0, 0, 1, 1])).to(x.boxes) for x in objects]
        boxes = [Boxes(torch.cat([x[None], y.boxes])) for x, y in zip(scenes, objects, strict=True)]
        rois = convert_boxes_to_pooler_format(boxes)
        pooled = [pool(x, rois).flatten(1) for pool, x in zip(self.poolers, maps, strict=True)]
        images = self.norm(torch.cat(pooled, dim=1).float()).split(
            [x.tensor.shape[0] for x in boxes]
        )
        return torch.cat([self.object(rows[1:]) + self.scene(rows[:1]) for rows in images]) / 2


class Contact(nn.Module):
    """Of each pair: where its boxes overlap, or else the gap between them; and their union.

    Attributes:
        reduce: narrows a map, once for all its pairs.
    """

    def __init__(self, shape: ShapeSpec, dim: int, *, width: int, dropout: float):
        super().__init__()
        self.pooler, self.stride = _mean_pooler(shape), shape.stride
        self.reduce = nn.Sequential(
            nn.BatchNorm2d(shape.channels, eps=1e-3, momentum=0.05),
            nn.Dropout2d(dropout),
            nn.Conv2d(shape.channels, width, 1),
        )
        self.read = nn.Sequential(nn.Linear(2 * width, dim), nn.Dropout1d(dropout / 2))

    def forward(self, reduced: Tensor, batch: RelationBatch, pairs: Tensor) -> Tensor:
        first, second = batch.boxes[pairs[:, 0]], batch.boxes[pairs[:, 1]]
        inner = first[:, :2].maximum(second[:, :2]), first[:, 2:].minimum(second[:, 2:])
        corners = torch.minimum(*inner) - self.stride, torch.maximum(*inner) + self.stride
        images = batch.image_index[pairs[:, :1]].float()
        means = [
            self.pooler(reduced, torch.cat([images, boxes], dim=1)).flatten(1)
            for boxes in (torch.cat(corners, dim=1), union_boxes(batch.boxes, pairs))
        ]
        return self.read(torch.cat(means, dim=1)) / 2
