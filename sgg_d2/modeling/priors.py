"""What a model takes from outside before it trains.

Constructors never download or read data, so a saved model loads offline. A module that starts from
pretrained weights, class names or counts defines `initialize(priors)` instead.
"""

from dataclasses import dataclass

import torch
from torch import nn

from sgg_d2.statistics import ClassCounts, TrainingStatistics
from sgg_d2.text.language import Language


@dataclass(frozen=True)
class Priors:
    """
    Attributes:
        over_objects: whether the classifier tells objects apart, as a detector's does.
    """

    statistics: TrainingStatistics
    language: Language
    over_objects: bool = False

    @property
    def classes(self) -> ClassCounts:
        """What the classifier tells apart: as a rule, the predicates."""
        return self.statistics.objects if self.over_objects else self.statistics.predicates


@torch.no_grad()
def initialize(model: nn.Module, priors: Priors) -> None:
    """Call `initialize(priors)` on every module that has it."""
    for module in model.modules():
        if method := getattr(module, "initialize", None):
            method(priors)
