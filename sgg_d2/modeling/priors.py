"""What a model takes from outside before it trains.

Constructors never download or read data, so a saved model loads offline. A module that starts from
pretrained weights, class names or counts defines `initialize(priors)` instead.
"""

from dataclasses import dataclass

import torch
from torch import nn

from sgg_d2.statistics import TrainingStatistics
from sgg_d2.text.language import Language


@dataclass(frozen=True)
class Priors:
    statistics: TrainingStatistics
    language: Language


@torch.no_grad()
def initialize(model: nn.Module, priors: Priors) -> None:
    """Call `initialize(priors)` on every module that has it."""
    for module in model.modules():
        if method := getattr(module, "initialize", None):
            method(priors)
