"""Class names as CLIP reads them. Nothing is learned for one name, so new ones can be added."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.priors import Priors
from sgg_d2.text.encoder import TextEncoder

LENGTH = 16  # of a vector, which keeps the first layer's inputs near the usual size


def _unit_vectors(names: Sequence[str], encoder: TextEncoder) -> Tensor:
    return F.normalize(encoder.encode(names), dim=1)


class NameTable(nn.Module):
    """A frozen vector for each of the "objects", or for each of the "predicates" but background.

    An encoder's vectors lie in a narrow cone, so the training names' `centre` is taken off.
    """

    vectors: Tensor
    centre: Tensor

    def __init__(self, kind: str, count: int, dim: int):
        super().__init__()
        self.kind = kind
        self.register_buffer("vectors", torch.zeros(count, dim))
        self.register_buffer("centre", torch.zeros(dim))

    def initialize(self, priors: Priors) -> None:
        names = priors.classes.names[1:]
        if self.kind == "objects":
            names = priors.statistics.vocabulary.objects
        self.vectors.copy_(_unit_vectors(names, priors.language.encoder()))
        self.centre.copy_(self.vectors.mean(dim=0))

    def ends_with(self, name: str, encoder: TextEncoder) -> bool:
        """Whether the last vector is the one that the encoder gives this name."""
        vector = _unit_vectors([name], encoder)[0]
        return vector.shape == self.centre.shape and bool(vector @ self.vectors[-1] > 0.999)

    def extend(self, names: Sequence[str], encoder: TextEncoder) -> None:
        self.vectors = torch.cat([self.vectors, _unit_vectors(names, encoder)])

    def forward(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return LENGTH * F.normalize(self.vectors[rows] - self.centre, dim=1)
