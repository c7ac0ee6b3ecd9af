"""Train on several datasets whose annotators had different predicates, and different habits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.priors import Priors

# Where a dataset lacks a predicate, its absence says little. It says something, though: with no
# evidence at all against it, the predicate would run wild on that dataset's kinds of object.
UNLISTED = -4.0
RATE = 3.0  # times the other weights', since an offset has far to go


class SourceOffsets(nn.Module):
    """What is added to the logits of each dataset's pairs, in training only."""

    is_learned: Tensor
    unlisted: Tensor

    def __init__(self, is_learned: Sequence[bool], num_predicates: int):
        """The model itself takes on the habits of the datasets whose offsets are not learned."""
        super().__init__()
        self.learned = nn.Parameter(torch.zeros(len(is_learned), num_predicates))
        self.register_buffer("is_learned", torch.tensor(is_learned)[:, None], persistent=False)
        self.register_buffer("unlisted", torch.zeros_like(self.learned), persistent=False)

    def initialize(self, priors: Priors) -> None:
        images = priors.statistics.images
        if max(image.source for image in images) >= len(self.unlisted):
            raise InputError("MODEL.RELATION.SOURCE_OFFSETS needs a flag for each training set.")
        self.unlisted[:, 1:] = UNLISTED
        for image in images:
            self.unlisted[image.source, image.relations[:, 2].clip(min=0)] = 0

    def forward(self, sources: Tensor) -> Tensor:
        """Return (P, R) offsets for pairs from the (P,) datasets."""
        return (self.unlisted + RATE * self.learned * self.is_learned).index_select(0, sources)
