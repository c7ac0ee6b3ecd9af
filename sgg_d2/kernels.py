"""Send large float32 linear layers to oneDNN, which convolutions use already.

torch sends them to MKL, which on AMD processors reaches less than half of oneDNN's rate.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

LEAST_WORK = 2**25  # multiplications; below it, setting up a kernel costs more than it saves


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return onednn_linear(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        of_rows, of_weight, of_bias = (*ctx.needs_input_grad, False)[:3]
        return (
            onednn_linear(gradient, weight.T) if of_rows else None,
            onednn_linear(gradient.T, rows.T) if of_weight else None,
            gradient.sum(dim=0) if of_bias else None,
        )


class _FastLinear(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function is F.linear and not kwargs:
            rows, weight = args[:2]
            is_plain = rows.ndim == weight.ndim == 2 and rows.dtype == weight.dtype == torch.float32
            if is_plain and len(rows) * weight.numel() >= LEAST_WORK:
                # A weight with gaps would take a reference kernel, as the rows would in backward.
                return _Linear.apply(rows.contiguous(), weight.contiguous(), *args[2:])
        return function(*args, **kwargs or {})


def fast_linear(device: torch.device) -> AbstractContextManager:
    """Return the context for a float32 pass. It reaches every part, a plug-in's too."""
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return _FastLinear() if device.type == "cpu" and has_onednn else nullcontext()
