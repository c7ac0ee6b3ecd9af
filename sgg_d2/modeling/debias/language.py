"""A language model's opinion, which has read of the predicates that a training set hardly shows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.priors import Priors
from sgg_d2.text.plausibility import affinities


class LanguageBias(nn.Module):
    """A fixed logit per subject class and predicate, plus one per object class and predicate.

    They are saved with the weights, so only training needs the language model.
    """

    tables: Tensor

    def __init__(self, num_classes: int, num_predicates: int, *, name: str, weight: float):
        super().__init__()
        self.name, self.weight = name, weight
        self.register_buffer("tables", torch.zeros(2, num_classes, num_predicates))

    def initialize(self, priors: Priors) -> None:
        tables = affinities(self.name, priors.statistics.vocabulary, priors.language.device)
        self.tables.copy_(F.pad(tables, (1, 0)))

    def borrow(self, kind: str, places: Sequence[int]) -> None:
        """Add "objects" or "predicates" that behave as the known ones at these places do."""
        added = self.tables[:, places] if kind == "objects" else self.tables[:, :, 1:][:, :, places]
        self.tables = torch.cat([self.tables, added], dim=1 if kind == "objects" else 2)

    def forward(self, classes: Tensor) -> Tensor:
        """Return (P, R) logits for (P, 2) subject and object classes."""
        return self.weight * (self.tables[0, classes[:, 0]] + self.tables[1, classes[:, 1]])
