"""Choose between float32 and bfloat16."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from sgg_d2.errors import unknown_name

P = ParamSpec("P")
T = TypeVar("T")


def use_bf16(precision: str, device: torch.device) -> bool:
    """Resolve "auto", "fp32" or "bf16". Auto takes bf16 only where the hardware computes it."""
    if precision not in ("auto", "fp32", "bf16"):
        raise unknown_name("precision", precision, ["auto", "fp32", "bf16"])
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 mean that on a GPU, whose convolutions otherwise keep ten bits of mantissa."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def in_float32(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function with autocast off and its positional floating tensors in float32."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        tensors = [a for a in args if isinstance(a, torch.Tensor)]
        cast = [a.float() if torch.is_tensor(a) and a.is_floating_point() else a for a in args]
        with torch.autocast(tensors[0].device.type, enabled=False):
            return function(*cast, **kwargs)  # type: ignore[arg-type]

    return wrapped
