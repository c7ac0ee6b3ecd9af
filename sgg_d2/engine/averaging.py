"""End training on a running average of the weights, which is steadier than the last step's."""

from typing import Any

import torch
from detectron2.engine import HookBase
from torch import Tensor, nn


class WeightAverage(HookBase):
    """After the last step the model holds the average, and this hook the weights to go on from."""

    def __init__(self, model: nn.Module, steps: float):
        """`steps` is about how far back the average reaches."""
        self.weights = [each.data for each in model.parameters() if each.requires_grad]
        self.others: list[Tensor] = [each.clone() for each in self.weights]
        self.steps, self.count, self.is_swapped = steps, 0, False

    def _swap(self) -> None:
        earlier = [each.clone() for each in self.weights]
        torch._foreach_copy_(self.weights, self.others)
        self.others, self.is_swapped = earlier, not self.is_swapped

    def before_step(self) -> None:
        if self.is_swapped:  # a finished run is being made longer
            self._swap()

    def after_step(self) -> None:
        self.count += 1
        torch._foreach_lerp_(self.others, self.weights, 1 / min(self.count, max(self.steps, 1)))
        if self.trainer.iter + 1 == self.trainer.max_iter:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        return {"others": self.others, "count": self.count, "is_swapped": self.is_swapped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip(self.others, state["others"], strict=True):
            own.copy_(saved)
        self.count, self.is_swapped = state["count"], state["is_swapped"]
