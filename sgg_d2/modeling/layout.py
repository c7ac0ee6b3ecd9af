"""Features of where boxes lie, which need no pixels of any pair, and perhaps none at all."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from sgg_d2.errors import unknown_name
from sgg_d2.modeling.appearance import Appearance, Contact
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.inclusive import extent
from sgg_d2.modeling.pooling import as_pooled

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
    def __init__(
        self,
        *,
        dim: int,
        names: list[str],
        appearance: Appearance | None,
        contact: Contact | None,
        jitter: float,
    ):
        """`jitter` shakes the boxes in training, by that share of their size."""
        super().__init__()
        self.output_dim, self.jitter = dim, jitter
        self.adapters = nn.ModuleDict({name: nn.Identity() for name in names})
        self.appearance, self.contact = appearance, contact
        self.head = nn.Linear(PLACE_DIM, dim)
        self.union = nn.Sequential(nn.Linear(PAIR_DIM, dim), nn.GELU(), nn.Linear(dim, dim))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        relation, appearance, contact = cfg.MODEL.RELATION, None, None
        names, options, dim = relation.IN_FEATURES, relation.LAYOUT, relation.FC_DIM
        for name in set(names) - input_shape.keys():
            raise unknown_name("MODEL.RELATION.IN_FEATURES entry", name, input_shape)
        if shapes := [input_shape[name] for name in names]:
            sizes = {"width": options.VISUAL_DIM, "dropout": options.DROPOUT}
            appearance = Appearance(shapes, dim, **sizes)
            contact = Contact(shapes[-1], dim, **sizes) if options.CONTACT else None
        looks = {"appearance": appearance, "contact": contact}
        return {"dim": dim, "names": names, "jitter": options.JITTER, **looks}

    def maps(self, features: dict[str, Tensor]) -> list[Tensor]:
        return [as_pooled(features[name], gathers=features[name].is_cpu) for name in self.adapters]

    def _shaken(self, boxes: Tensor) -> Tensor:
        if not (self.training and self.jitter):
            return boxes
        return boxes + self.jitter * _sides(boxes).repeat(1, 2) * torch.randn_like(boxes)

    def objects(self, maps: list[Tensor], objects: list[Instances]) -> Tensor:
        codes = [
            place_code(self._shaken(x.boxes), extent(x.image_size)[None, :2].to(x.boxes))
            for x in objects
        ]
        places = self.head(torch.cat(codes))
        return places if self.appearance is None else places + self.appearance(maps, objects)

    def unions(self, maps: list[Tensor], batch: RelationBatch) -> Iterator[tuple[Tensor, Tensor]]:
        shaken = replace(batch, boxes=self._shaken(batch.boxes))
        level = self.contact and self.contact.reduce(maps[-1])
        for pairs in batch.in_chunks(batch.pairs):
            layout = self.union(pair_code(shaken, pairs))
            yield pairs, layout + self.contact(level, batch, pairs) if self.contact else layout

    def specialize(self, dtype: torch.dtype) -> None:
        pass
