"""RoIAlign as one weighted gather, which on a CPU is many times faster than torchvision's."""

import torch
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor, nn
from torch.nn import functional as F


def as_pooled(level: Tensor, *, gathers: bool) -> Tensor:
    """Lay a map out as it is read. torchvision's kernel would round the boxes to its type."""
    if gathers:
        return level.contiguous(memory_format=torch.channels_last)
    return level.to(torch.float32, memory_format=torch.contiguous_format).contiguous()


class GatherAlign(ROIAlign):
    """detectron2's RoIAlign, for maps of any floating type. Boxes stay in float32.

    With a fixed sampling ratio, every bin is a weighted sum of equally many cells, which is what
    `embedding_bag` computes, over all channels at once.
    """

    def forward(self, level: Tensor, rois: Tensor) -> Tensor:
        if level.device.type != "cpu" or self.sampling_ratio <= 0 or torch.jit.is_tracing():
            return super().forward(as_pooled(level, gathers=False), rois).to(level.dtype)
        _, channels, height, width = level.shape
        corners = rois[:, 1:] * self.spatial_scale - 0.5 * self.aligned
        rows, row_weights = self._taps(corners[:, 1], corners[:, 3], height)
        columns, column_weights = self._taps(corners[:, 0], corners[:, 2], width)
        rows = (rows + height * rois[:, :1, None].int()) * width
        cells = (rows[:, :, None, :, None] + columns[:, None, :, None, :]).flatten(3)
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]

        table = level.permute(0, 2, 3, 1).reshape(-1, channels)
        table = table.float() if table.requires_grad else table  # gradients add up in its type
        bags, weights = cells.flatten(0, 2), weights.flatten(3).flatten(0, 2).to(table.dtype)
        pooled = F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights)
        return pooled.view(*cells.shape[:3], channels).permute(0, 3, 1, 2).to(level.dtype)

    def _taps(self, starts: Tensor, ends: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Return, along one axis, (boxes, bins, 2 × ratio) cells and their weights."""
        bins, ratio = self.output_size[0], self.sampling_ratio
        lengths = ends - starts if self.aligned else (ends - starts).clamp(min=1)
        steps = (torch.arange(bins * ratio).view(bins, ratio) + 0.5) / (bins * ratio)
        points = starts[:, None, None] + lengths[:, None, None] * steps
        share = ((points >= -1) & (points <= size)) / ratio
        points = points.nan_to_num().clamp(0, size - 1)
        low = points.floor()
        cells = torch.cat([low, (low + 1).clamp(max=size - 1)], dim=2).int()
        return cells, torch.cat([(low + 1 - points) * share, (points - low) * share], dim=2)


def pool_by_gathering(pooler: ROIPooler) -> ROIPooler:
    pooler.level_poolers = nn.ModuleList(
        GatherAlign(pooler.output_size, each.spatial_scale, each.sampling_ratio, each.aligned)
        for each in pooler.level_poolers
    )
    return pooler
