"""A timm backbone, and the pyramid that a detector puts on it."""

import math
from collections import OrderedDict
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import FeaturePyramidNetwork

from sgg_d2.config import as_keywords
from sgg_d2.errors import InputError
from sgg_d2.modeling.priors import Priors


@BACKBONE_REGISTRY.register()
class TimmBackbone(Backbone):
    """A convolutional network's stages, named res2 (stride 4) to res5 (stride 32).

    A vision transformer sees the image squeezed into a `square` of that side, which keeps its
    position codes fixed. Its last tokens are then resampled to each stride.

    A pretrained network is frozen, BatchNorm included, so that its maps can be cached.
    """

    @configurable
    def __init__(self, *, name: str, out_features: list[str], pretrained: bool, square: int = 0):
        import timm  # slow to import, and the papers' configs do without it

        super().__init__()
        known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
        if not known or not set(out_features) <= {"res2", "res3", "res4", "res5"}:
            raise InputError(
                f"timm has no {name!r} with {out_features}. Use a timm network such as "
                "resnet18.a1_in1k, and features among res2, res3, res4 and res5."
            )
        is_transformer = timm.models.is_model_in_modules(name, ["vision_transformer"])
        if is_transformer != (square > 0):
            raise InputError(
                f"SQUARE is {square}, which does not suit {name}. Set it to the side that a vision "
                "transformer is to see, such as 336, and to 0 for other networks."
            )
        self.name, self.pretrained, self.square = name, pretrained, square
        self.stages = [int(feature[-1]) - 1 for feature in out_features]
        self.body = self._create(download=False).requires_grad_(not pretrained)
        if square:
            channels = [self.body.num_features] * len(self.stages)
            strides = [2 ** (stage + 1) for stage in self.stages]
        else:
            channels, strides = (
                self.body.feature_info.channels(),
                self.body.feature_info.reduction(),
            )
        self._out_features = out_features
        self._out_feature_channels = dict(zip(out_features, channels, strict=True))
        self._out_feature_strides = dict(zip(out_features, strides, strict=True))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict:
        return as_keywords(cfg.MODEL.TIMM)

    def _create(self, *, download: bool) -> Any:
        import timm

        if self.square:
            return timm.create_model(self.name, download, img_size=self.square, num_classes=0)
        body = timm.create_model(self.name, download, features_only=True, out_indices=self.stages)
        return body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def initialize(self, priors: Priors) -> None:
        if not self.pretrained:
            return
        try:
            source = self._create(download=True)
        except Exception as error:  # the hub and its HTTP client each raise their own kinds
            raise InputError(
                f"could not load the backbone {self.name}: {error}\nIt downloads from "
                f"huggingface.co on first use. Offline, run `hf download timm/{self.name}` on "
                "another machine and copy its Hugging Face cache here."
            ) from None
        self.body.load_state_dict(source.state_dict())

    @property
    def size_divisibility(self) -> int:
        return max(self._out_feature_strides.values())

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.pretrained)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not self.square:
            return dict(zip(self._out_features, self.body(images), strict=True))
        squeezed = F.interpolate(images, (self.square, self.square), mode="bilinear")
        (tokens,) = self.body.forward_intermediates(squeezed, 1, norm=True, intermediates_only=True)
        height, width = images.shape[2:]
        return {
            name: F.interpolate(tokens, (height // stride, width // stride), mode="bilinear")
            for name, stride in self._out_feature_strides.items()
        }


class NoBackbone(Backbone):
    """Stands in for the backbone of a model that reads no pixels."""

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {}


class RelationEncoder(nn.Module):
    """A second, frozen network, such as CLIP's, whose maps only the relation head reads.

    They are named encoder2 (stride 4) to encoder5. It gets its own normalisation of the pixels.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, cfg: CfgNode):
        super().__init__()
        node, stages = cfg.MODEL.RELATION.ENCODER, ["res2", "res3", "res4", "res5"]
        self.network = TimmBackbone(out_features=stages, **as_keywords(node))
        shapes = self.network.output_shape().items()
        self.output_shape = {f"encoder{name[-1]}": shape for name, shape in shapes}
        self.order = [2, 1, 0] if cfg.INPUT.FORMAT == "BGR" else [0, 1, 2]
        own = self.network.body.pretrained_cfg
        given = (torch.tensor(cfg.MODEL[key])[self.order] for key in ("PIXEL_MEAN", "PIXEL_STD"))
        mean, std = (values / 255 / torch.tensor(own["std"]) for values in given)
        shift = mean - torch.tensor(own["mean"]) / torch.tensor(own["std"])
        self.register_buffer("scale", std[:, None, None], persistent=False)
        self.register_buffer("shift", shift[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Take images that are normalised for the detector."""
        maps = self.network(images[:, self.order] * self.scale + self.shift)
        return dict(zip(self.output_shape, maps.values(), strict=True))


class Neck(FeaturePyramidNetwork):
    """An FPN kept apart from the backbone, so that it can train on cached maps."""

    def __init__(self, input_shape: dict[str, ShapeSpec], in_features: list[str], channels: int):
        super().__init__([input_shape[name].channels for name in in_features], channels)
        strides = [input_shape[name].stride for name in in_features]
        self.in_features = in_features
        self.output_shape = {
            f"p{int(math.log2(stride))}": ShapeSpec(channels=channels, stride=stride)
            for stride in strides
        }

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        maps = (features[name] for name in self.in_features)
        return super().forward(OrderedDict(zip(self.output_shape, maps, strict=True)))
