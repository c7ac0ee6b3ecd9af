"""The resize of :class:`View`, inside the graph, so that it takes a photo of any size."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.data.mapper import View
from sgg_d2.modeling.inclusive import extent


def traced_size(view: View, height: Any, width: Any) -> Tensor:
    """Return :meth:`View.size` as a (2,) tensor, without the branches that tracing would fix."""
    size = extent((height, width))[1:3].double()
    if view.min_size == 0:
        return torch.tensor(view.fixed) if view.fixed else size.long()
    shorter, longer = size.min(), size.max()
    if view.inclusive:
        short = (view.max_size * shorter / longer).round().clamp(1, view.min_size)
        return (short * size / shorter).floor().long()
    size = torch.where(size == shorter, view.min_size, size * (view.min_size / shorter))
    size = size * (view.max_size / size.max()).clamp(max=1)
    return (size + 0.5).floor().clamp(min=1).long()


class _Antialiased(torch.autograd.Function):
    """ONNX has Pillow's bilinear filter, but torch's exporter does not know of it."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(pixels, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, pixels: Any, shape: Any) -> Any:
        unused = [graph.op("prim::Constant") for _ in range(2)]
        for value in unused:
            value.setType(torch._C.OptionalType.ofTensor())
        options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
        return graph.op("Resize", pixels, *unused, shape, **options)


def traced_pixels(view: View, rgb: Tensor) -> Tensor:
    """Return :meth:`View.pixels` of an (H, W, 3) uint8 photo."""
    height, width = traced_size(view, *rgb.shape[:2])
    if view.blind:
        return torch.zeros(()).expand(1, height, width)
    pixels = rgb.permute(2, 0, 1)[None].float()
    for size in ((rgb.shape[0], width), (height, width)):  # Pillow rounds after each axis
        shape = torch.stack([torch.as_tensor(side) for side in (1, 3, *size)])
        pixels = (_Antialiased.apply(pixels, shape) + 0.5001).floor()
    return pixels[0, [2, 1, 0]] if view.channel_order == "BGR" else pixels[0]
