"""The resize of :class:`View`, inside the graph, so that it takes a photo of any size.

Single numbers keep an axis, since the exporter computes with dimensionless ones in float32.
"""

from typing import Any

import torch
from torch import Tensor

from sgg_d2.data.mapper import View
from sgg_d2.modeling.inclusive import extent

ONE = 2**22  # Pillow's weights are fixed-point numbers


def traced_size(view: View, height: Any, width: Any) -> Tensor:
    """Return :meth:`View.size` as a (2,) tensor, without the branches that tracing would fix."""
    size = extent((height, width))[1:3].double()
    if view.min_size == 0:
        return torch.tensor(view.fixed) if view.fixed else size.long()
    shorter, longer = size.amin(dim=0, keepdim=True), size.amax(dim=0, keepdim=True)
    if view.inclusive:
        short = (view.max_size * shorter / longer).round().clamp(1, view.min_size)
        return (short * size / shorter).floor().long()
    # A number over a tensor would be a product with its reciprocal, which rounds otherwise.
    least, most = torch.tensor([[view.min_size], [view.max_size]], dtype=torch.float64)
    size = torch.where(size == shorter, least, size * (least / shorter))
    size = size * (most / size.amax(dim=0, keepdim=True)).clamp(max=1)
    return (size + 0.5).floor().clamp(min=1).long()


def _resample(pixels: Tensor, length: Tensor) -> Tensor:
    """Turn (A, B, 3) uint8 pixels into (B, length, 3), with Pillow's bilinear filter to the bit.

    ONNX's Resize rounds up to a tenth of the pixels otherwise, which is enough to tip detections.
    """
    count = torch.as_tensor(pixels.shape[0])[None]
    scale = count.double() / length[None].double()
    reach = scale.clamp(min=1)
    centres = (torch.arange(length).double()[:, None] + 0.5) * scale  # type: ignore[call-overload]
    first = (centres - reach + 0.5).long().clamp(min=0)
    taps = first + torch.arange((2 * reach).long()[0] + 1)  # type: ignore[call-overload]
    weights = (1 - ((taps.double() - centres + 0.5) / reach).abs()).clamp(min=0)
    weights = weights * (taps < count).double()
    weights = (weights / weights.sum(dim=1, keepdim=True) * ONE + 0.5).int()
    sums = weights[:, None] @ pixels.flatten(1)[taps.minimum(count - 1)].int()
    levels = (sums + ONE // 2).div(ONE, rounding_mode="trunc").to(torch.uint8)
    return levels.reshape(-1, pixels.shape[1], 3).transpose(0, 1)


def traced_pixels(view: View, rgb: Tensor) -> Tensor:
    """Return :meth:`View.pixels` of an (H, W, 3) uint8 photo, in float32."""
    height, width = traced_size(view, *rgb.shape[:2])
    if view.blind:
        return torch.zeros(()).expand(1, height, width)
    pixels = _resample(_resample(rgb.transpose(0, 1), width), height).permute(2, 1, 0).float()
    return pixels[[2, 1, 0]] if view.channel_order == "BGR" else pixels
