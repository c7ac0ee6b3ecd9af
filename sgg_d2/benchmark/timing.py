"""Clocks, memory gauges and operation counts."""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(action: Callable[[], object]) -> float:
    start = now()
    action()
    return now() - start


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    """Time an action after a warm-up: one pass on a CPU, and more where kernels load lazily."""
    action()
    for _ in range(4 if torch.cuda.is_initialized() else 0):
        action()
    return median(seconds(action) for _ in range(repeats))


def peak_memory() -> dict[str, float]:
    """Return the process's peak so far in GB, and the GPU's."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}
    if torch.cuda.is_initialized():
        peaks["peak_gpu_gb"] = torch.cuda.max_memory_allocated() / 1e9
    return peaks


def count_flops(action: Callable[[], object]) -> int:
    """Count the operations of the matrix products and convolutions."""

    def linear(rows: torch.Size, weight: torch.Size, *_: Any, **__: Any) -> int:
        return 2 * rows[0] * weight.numel()

    def convolution_backward(*args: Any, out_shape: Any, **_: Any) -> int:
        gradient, _, weight = args[:3]  # torch's own formula overlooks groups
        return 2 * gradient.numel() * weight[1:].numel() * sum(args[-1][:2])

    own: dict[Any, Callable] = {torch.ops.aten.convolution_backward: convolution_backward}
    if torch.backends.mkldnn.is_available():
        own[torch.ops.mkldnn._linear_pointwise] = linear
    with FlopCounterMode(display=False, custom_mapping=own) as counter:
        action()
    return counter.get_total_flops()


class Stages:
    """Splits an action's time among the methods that it watches. An inner one's counts once."""

    def __init__(self) -> None:
        self.times: dict[str, float] = defaultdict(float)

    def watch(self, name: str, owner: object, method: str = "forward") -> None:
        if owner is None:
            return
        original = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            start, counted = now(), sum(self.times.values())
            result = original(*args, **kwargs)
            self.times[name] += now() - start - (sum(self.times.values()) - counted)
            return result

        setattr(owner, method, timed)

    def measure(self, action: Callable[[], object], rest: str) -> dict[str, float]:
        total = seconds(action)
        return {**self.times, rest: total - sum(self.times.values())}
