"""Features from the boxes alone, for a model that reads no pixels."""

from collections.abc import Iterator

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.inclusive import extent

PLACE_DIM, PAIR_DIM = 7, 38


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)


def _soft(offsets: Tensor) -> Tensor:
    """Keep small offsets as they are, and large ones within reach."""
    return offsets.sign() * offsets.abs().log1p()


def place_code(boxes: Tensor, extents: Tensor) -> Tensor:
    """Return (N, 7) corners, sizes and aspect ratios in images of (N, 2) widths and heights."""
    sides = _sides(boxes)
    corners = 2 * boxes / extents.repeat(1, 2) - 1
    return torch.cat(
        [corners, (sides / extents).log() / 2 + 1, (sides[:, :1] / sides[:, 1:]).log()], 1
    )


def pair_code(batch: RelationBatch, pairs: Tensor) -> Tensor:
    """Return (P, 38): where the two lie, each as the other sees it, and how much they overlap."""
    places = place_code(batch.boxes, batch.extents)
    first, second = batch.boxes[pairs[:, 0]], batch.boxes[pairs[:, 1]]
    parts = [places[pairs[:, 0]], places[pairs[:, 1]]]
    overlap = first[:, 2:].minimum(second[:, 2:]) - first[:, :2].maximum(second[:, :2])
    shared = overlap.clamp(min=0).prod(dim=1, keepdim=True)
    areas = []
    for own, other in ((first, second), (second, first)):
        centre = (own[:, :2] + own[:, 2:]) / 2
        corners = 2 * (other - centre.repeat(1, 2)) / _sides(own).repeat(1, 2)
        areas.append(_sides(own).prod(dim=1, keepdim=True))
        parts += [
            _soft(corners),
            _soft((corners[:, :2] + corners[:, 2:]) / 2),
            2 * shared / areas[-1],
        ]
    ours, theirs = _sides(first), _sides(second)
    parts += [
        _soft(4 * (first - second) / ours.maximum(theirs).repeat(1, 2)),
        (ours / theirs).log(),
        _soft(2 * overlap / ours.minimum(theirs)),
        2 * shared / (areas[0] + areas[1] - shared),
        (shared > 0).float(),
    ]
    return torch.cat(parts, dim=1)


class LayoutFeatures(nn.Module):
    """Takes the place of :class:`RegionFeatures`, with learned codes of where the boxes lie."""

    margin = 0

    @configurable
    def __init__(self, *, dim: int):
        super().__init__()
        self.output_dim = dim
        self.adapters = nn.ModuleDict()  # it pools no map
        self.head = nn.Linear(PLACE_DIM, dim)
        self.union = nn.Sequential(nn.Linear(PAIR_DIM, dim), nn.GELU(), nn.Linear(dim, dim))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        return {"dim": cfg.MODEL.RELATION.FC_DIM}

    def maps(self, features: dict[str, Tensor]) -> list[Tensor]:
        return []

    def objects(self, maps: list[Tensor], objects: list[Instances]) -> Tensor:
        codes = [place_code(x.boxes, extent(x.image_size)[None, :2].to(x.boxes)) for x in objects]
        return self.head(torch.cat(codes))

    def unions(self, maps: list[Tensor], batch: RelationBatch) -> Iterator[tuple[Tensor, Tensor]]:
        for pairs in batch.in_chunks(batch.pairs):
            yield pairs, self.union(pair_code(batch, pairs))

    def specialize(self, dtype: torch.dtype) -> None:
        pass
