"""A 3×3 convolution of small maps, with a fifth of the multiplications, for CPUs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GROUP = 24  # products at a time, which keeps their inputs small enough for the allocator to reuse


def _transforms(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return K rows each over a map's cells, a kernel's taps and the output's cells.

    One row and column of zeros make the convolution cyclic, and so a product at each frequency.
    A real map needs only one of each conjugate pair, and Gauss's trick takes three real products
    for a complex one: K is 94 for a 7×7 map, against 441.
    """
    period = size + 1
    frequencies = torch.cartesian_prod(*[torch.arange(period)] * 2)
    own, conjugate = ((sign * frequencies) % period @ torch.tensor([period, 1]) for sign in (1, -1))
    frequencies, is_complex = frequencies[own <= conjugate], (own < conjugate)[own <= conjugate]

    def waves(places: Tensor) -> tuple[Tensor, Tensor]:
        angles = (frequencies @ torch.cartesian_prod(places, places).T) * 2 * math.pi / period
        return angles.cos(), angles.sin()

    def three(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        return torch.cat([first, second[is_complex], third[is_complex]])

    (cos, sin), (real, imaginary) = waves(torch.arange(size)), waves(torch.arange(-1, 2))
    share = (1 + is_complex[:, None]) / period**2
    return (
        three(cos - sin, cos, -sin),
        three(real, imaginary - real, real + imaginary),
        three(share * (cos - sin), -share * sin, -share * cos),
    )


class FourierConv(nn.Module):
    """Gives what a trained, padded 3×3 `conv` gives on (U, C, size, size) maps."""

    into: Tensor
    kernels: Tensor
    back: Tensor

    @torch.no_grad()
    def __init__(self, conv: nn.Conv2d, size: int, dtype: torch.dtype):
        super().__init__()
        into, taps, back = (rows.to(conv.weight) for rows in _transforms(size))
        kernels = torch.einsum("kt,oit->koi", taps, conv.weight.flatten(2))
        for name, values in (("into", into), ("kernels", kernels), ("back", back.T)):
            self.register_buffer(name, values.to(dtype).contiguous())
        self.bias = nn.Parameter(conv.get_parameter("bias").to(dtype))

    def forward(self, maps: Tensor) -> Tensor:
        # Every size is spelled out, or onnxruntime could neither flatten nor broadcast no maps.
        count, products = maps.shape[0], list[Tensor]()
        cells = maps.reshape(count, maps.shape[1], self.into.shape[1]).transpose(1, 2)
        for into, kernels in zip(self.into.split(GROUP), self.kernels.split(GROUP), strict=True):
            # One by one, since only a linear layer reaches oneDNN in float32.
            products += map(F.linear, (into.expand(count, -1, -1) @ cells).unbind(dim=1), kernels)
        output = (self.back.expand(count, -1, -1) @ torch.stack(products, dim=1)).add_(self.bias)
        return output.transpose(1, 2).unflatten(2, maps.shape[2:])
