"""Union features: what the box around a pair looks like, and where its two objects lie."""

from collections.abc import Iterator

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from torch import Tensor, nn

from sgg_d2.errors import unknown_name
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.geometry import union_boxes


def distinct_unions(batch: RelationBatch, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (U, 5) distinct rows of image index and union box, and each pair's row.

    (s, o) and (o, s) share their box, and so do all the things inside one large object.
    """
    rois = torch.cat([batch.image_index[pairs[:, :1]], union_boxes(batch.boxes, pairs)], dim=1)
    order = places = torch.arange(rois.shape[0], device=rois.device)
    for column in rois.unbind(dim=1)[::-1]:  # as `unique(dim=0)`, which is far slower
        order = order[column[order].argsort(stable=True)]
    previous = order[(places - 1).clamp(min=0)]
    is_new = (rois[order] != rois[previous]).any(dim=1) | (places == 0)
    return rois[order[is_new]], (is_new.long().cumsum(dim=0) - 1)[order.argsort()]


class SpatialEncoder(nn.Sequential):
    """Encode a subject mask and an object mask as a map of the pooled features' shape."""

    def __init__(self, *, channels: int, resolution: int, frame: str, bn_momentum: float):
        super().__init__(
            nn.Conv2d(2, channels // 2, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels // 2, momentum=bn_momentum),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(channels // 2, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(channels, momentum=bn_momentum),
        )
        if frame not in ("image", "union"):
            raise unknown_name("MODEL.RELATION.SPATIAL.FRAME", frame, ["image", "union"])
        self.frame = frame
        self.mask_size = 4 * resolution - 1

    def masks(self, batch: RelationBatch, pairs: Tensor) -> Tensor:
        """Return (P, 2, S, S) masks, each box rounded outwards to whole cells."""
        corners = batch.boxes[pairs].unflatten(2, (2, 2))  # pair, role, corner, axis
        extent = batch.extents[pairs][:, :, None]
        if self.frame == "union":
            corners = corners - corners.amin(dim=(1, 2), keepdim=True)
            extent = corners.amax(dim=(1, 2), keepdim=True).clamp(min=1)
        start, end = (corners * (self.mask_size / extent))[..., None].unbind(dim=2)
        cells = torch.arange(self.mask_size, device=pairs.device)
        in_x, in_y = ((cells >= start.floor()) & (cells <= end.ceil())).unbind(dim=2)
        masks = in_y[..., :, None] & in_x[..., None, :]
        return masks.to(torch.float32, memory_format=torch.channels_last)

    def forward(self, batch: RelationBatch, pairs: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(self.masks(batch, pairs))


class UnionFeatures(nn.Module):
    """Pool each union box from every level, add the spatial encoding, and apply two FC layers.

    With `spatial_head`, the encoding goes through that and is added last (HP appendix, Eq. 13).
    """

    @configurable
    def __init__(
        self,
        *,
        poolers: list[ROIAlign],
        channels: int,
        spatial: SpatialEncoder,
        head: FastRCNNConvFCHead,
        spatial_head: FastRCNNConvFCHead | None = None,
    ):
        super().__init__()
        self.poolers = nn.ModuleList(poolers)
        self.reduce = nn.Conv2d(len(poolers) * channels, channels, 3, padding=1)
        self.spatial = spatial
        self.head = head
        self.spatial_head = spatial_head

    @classmethod
    def from_config(cls, cfg: CfgNode, poolers: list[ROIAlign], pooled: ShapeSpec) -> dict:
        relation = cfg.MODEL.RELATION
        spatial = SpatialEncoder(
            channels=pooled.channels,
            resolution=pooled.height,
            frame=relation.SPATIAL.FRAME,
            bn_momentum=relation.SPATIAL.BN_MOMENTUM,
        )
        head = FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[relation.FC_DIM] * 2)
        parts = {"poolers": poolers, "channels": pooled.channels, "spatial": spatial, "head": head}
        if relation.SPATIAL.FUSION == "after":
            widths = [relation.FC_DIM // 2, relation.FC_DIM]
            parts["spatial_head"] = FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=widths)
        return parts

    def chunks(self, maps: list[Tensor], batch: RelationBatch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield `batch.pairs` in chunks, at least one, each with its (chunk, D) features.

        Each distinct union box is pooled and reduced once a chunk, so sort the pairs by theirs.
        """
        rois, rows = distinct_unions(batch, batch.pairs)
        chunks = [batch.in_chunks(values) for values in (batch.pairs, rows)]
        if len(batch.pairs) == 0 and not torch.jit.is_tracing():
            yield batch.pairs, batch.features[:0]
            return
        if len(chunks[0]) == 1:
            yield batch.pairs, self(maps, batch, batch.pairs, rois, rows)
            return
        spans = torch.stack([torch.stack(own.aminmax()) for own in chunks[1]]).tolist()
        for pairs, own, (first, last) in zip(*chunks, spans, strict=True):
            yield pairs, self(maps, batch, pairs, rois[first : last + 1], own - first)

    def forward(
        self, maps: list[Tensor], batch: RelationBatch, pairs: Tensor, rois: Tensor, rows: Tensor
    ) -> Tensor:
        """Return (P, D) features of the pairs, whose union boxes are those `rows` of `rois`."""
        pooled = [pooler(level, rois) for pooler, level in zip(self.poolers, maps, strict=True)]
        visual = self.reduce(torch.cat(pooled, dim=1)).relu_()
        spatial = self.spatial(batch, pairs)
        if self.spatial_head is None:
            return self.head(visual.index_select(0, rows) + spatial)
        return self.head(visual).index_select(0, rows) + self.spatial_head(spatial)
