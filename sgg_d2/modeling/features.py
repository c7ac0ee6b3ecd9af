"""Pool the backbone's maps for the relation head."""

from collections.abc import Iterator

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.fourier import FourierConv
from sgg_d2.modeling.frozen import LARGE
from sgg_d2.modeling.inclusive import grow, pool_inclusive
from sgg_d2.modeling.pooling import as_pooled, pool_by_gathering
from sgg_d2.modeling.union import UnionFeatures


class RegionFeatures(nn.Module):
    """The trainable layers between the frozen maps and the object and union features."""

    @configurable
    def __init__(
        self,
        *,
        adapters: dict[str, nn.Module],
        pooler: ROIPooler,
        head: FastRCNNConvFCHead,
        union: UnionFeatures,
        margin: int = 0,
    ):
        super().__init__()
        self.adapters = nn.ModuleDict(adapters)
        self.pooler = pooler
        self.head = head
        self.union = union
        self.margin = margin
        if margin:
            pool_inclusive(pooler)
        self.output_dim = head.output_shape.channels

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        relation, box_head = cfg.MODEL.RELATION, cfg.MODEL.ROI_BOX_HEAD
        shapes = {name: input_shape[name] for name in relation.IN_FEATURES if name in input_shape}
        widths = {relation.ADAPTER_DIM or shape.channels for shape in shapes.values()}
        if len(shapes) != len(relation.IN_FEATURES) or len(widths) != 1:
            raise InputError(
                f"MODEL.RELATION.IN_FEATURES {relation.IN_FEATURES} must be among the backbone's "
                f"{list(input_shape)}, and equally wide unless MODEL.RELATION.ADAPTER_DIM is set."
            )
        channels, size = widths.pop(), relation.POOLER_RESOLUTION
        pooled = ShapeSpec(channels=channels, height=size, width=size)
        scales = [1 / shape.stride for shape in shapes.values()]
        pooler = ROIPooler(size, scales, box_head.POOLER_SAMPLING_RATIO, box_head.POOLER_TYPE)
        pooler = pool_by_gathering(pooler)
        adapters = {name: nn.Sequential() for name in shapes}
        if relation.ADAPTER_DIM:
            for name, shape in shapes.items():
                adapters[name].append(nn.Conv2d(shape.channels, channels, 1))
                adapters[name].append(nn.Dropout2d(relation.ADAPTER_DROPOUT))
        return {
            "adapters": adapters,
            "pooler": pooler,
            "head": FastRCNNConvFCHead(pooled, conv_dims=[], fc_dims=[relation.FC_DIM] * 2),
            "union": UnionFeatures(cfg, list(pooler.level_poolers), pooled),
            "margin": int(cfg.MODEL.INCLUSIVE_BOXES),
        }

    def maps(self, features: dict[str, Tensor]) -> list[Tensor]:
        """Return the maps to pool, laid out once for all the chunks."""
        maps = (adapt(features[name]) for name, adapt in self.adapters.items())
        return [as_pooled(level, gathers=level.is_cpu) for level in maps]

    def objects(self, maps: list[Tensor], objects: list[Instances]) -> Tensor:
        """Return (N, D) features of each image's boxes, concatenated."""
        return self.head(self.pooler(maps, [Boxes(grow(x.boxes, self.margin)) for x in objects]))

    def unions(self, maps: list[Tensor], batch: RelationBatch) -> Iterator[tuple[Tensor, Tensor]]:
        return self.union.chunks(maps, batch)

    def specialize(self, dtype: torch.dtype) -> None:
        """Rearrange trained weights for prediction on a CPU."""
        if (reduce := self.union.reduce).weight.numel() >= LARGE:
            self.union.reduce = FourierConv(reduce, self.pooler.output_size[0], dtype)  # type: ignore[assignment]
