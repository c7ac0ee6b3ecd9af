"""Every way in which the released checkpoints' detector differs from detectron2's.

Its boxes have inclusive corners: a width is x2 - x1 + 1. Such a box is detectron2's once x2 and y2
have grown by one, so the stock detector runs on grown boxes, and its coding, IoUs, NMS and level
assignment then agree. What is left is here, behind `MODEL.INCLUSIVE_BOXES`. The input's resize and
flip are in `data.mapper.View`.
"""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, ROIAlign, ShapeSpec
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.proposal_generator.proposal_utils import find_top_rpn_proposals
from detectron2.modeling.proposal_generator.rpn import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn


def extent(size: Sequence[int]) -> Tensor:
    """Turn a height and width into (4,) corner limits, in a way that tracing can follow."""
    height, width = map(torch.as_tensor, size)
    return torch.stack([width, height, width, height])


def grow(boxes: Tensor, margin: int) -> Tensor:
    """Add `margin` to the last two columns, x2 and y2."""
    return torch.cat([boxes[..., :-2], boxes[..., -2:] + margin], dim=-1)


def clip(grown: Tensor, size: tuple[int, int], margin: int) -> Tensor:
    """Clip grown boxes, whose own corners may reach the (height, width) less `margin`."""
    limits = extent(size).to(grown) - margin
    return grow(grow(grown, -margin).clamp(min=0).minimum(limits), margin)


def drop_norm_epsilon(backbone: nn.Module) -> None:
    for module in backbone.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.eps = 1e-30  # torch rejects 0


class _ShrinkingAlign(nn.Module):
    def __init__(self, align: ROIAlign):
        super().__init__()
        self.align = align

    def forward(self, level: Tensor, rois: Tensor) -> Tensor:
        return self.align(level, grow(rois, -1))


def pool_inclusive(pooler: ROIPooler) -> None:
    """Make a pooler choose each level by the grown box, but pool the box itself."""
    pooler.level_poolers = nn.ModuleList(map(_ShrinkingAlign, pooler.level_poolers))


class RoundedAnchors(DefaultAnchorGenerator):
    """Anchors whose sides are rounded at an eighth of their size."""

    def generate_cell_anchors(self, sizes: list[float], aspect_ratios: list[float]) -> Tensor:
        widths = [
            (round(size / 8 / ratio**0.5), ratio) for size in sizes for ratio in aspect_ratios
        ]
        half = 4.0 * torch.tensor([[width, round(width * ratio)] for width, ratio in widths])
        return torch.cat([-half, half], dim=1)


class InclusiveRPN(RPN):
    """Centres its anchors in their cells, and keeps proposals that clipping has made thin."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        shapes = [input_shape[name] for name in cfg.MODEL.RPN.IN_FEATURES]
        anchors = RoundedAnchors(cfg, shapes, offset=0.5)
        return super().from_config(cfg, input_shape) | {"anchor_generator": anchors}

    @torch.no_grad()
    def predict_proposals(
        self, anchors: list[Boxes], logits: list[Tensor], deltas: list[Tensor], sizes: list
    ) -> list[Instances]:
        boxes = [
            torch.stack([clip(image, size, 1) for image, size in zip(level, sizes, strict=True)])
            for level in self._decode_proposals(anchors, deltas)
        ]
        limits = self.pre_nms_topk[self.training], self.post_nms_topk[self.training]
        return find_top_rpn_proposals(
            boxes, logits, sizes, self.nms_thresh, *limits, -1.0, self.training
        )
