"""A quick guess at which pairs are related, so that the costly layers run on those alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.distributed import mean_over_ranks
from sgg_d2.modeling.layers import sum_roles
from sgg_d2.modeling.layout import PAIR_DIM, pair_code

DIM = 64
FLOOR = -9.0  # of a log probability; how far below it a pair lies is of no interest
LOSS_WEIGHT = 0.05  # small, so that its gradients add little to the norm that is clipped
CHUNK = 2**16


class PairFilter(nn.Module):
    """Learns the log probability that the head gives a pair's best predicate.

    That is what ranks pairs, and unlike the annotations it is known for every one of them.
    """

    def __init__(self, input_dim: int, num_classes: int, keep: int):
        super().__init__()
        self.keep = keep
        self.looks = nn.Sequential(nn.LayerNorm(input_dim), nn.Linear(input_dim, 4 * DIM))
        self.kinds = nn.Linear(num_classes + 1, 4 * DIM, bias=False)
        nn.init.normal_(self.kinds.weight, std=0.1)
        self.layout = nn.Sequential(nn.Linear(PAIR_DIM, DIM), nn.ReLU(), nn.Linear(DIM, DIM))
        self.judge = nn.Sequential(nn.ReLU(), nn.Linear(DIM, DIM), nn.ReLU(), nn.Linear(DIM, 1))

    def forward(self, batch: RelationBatch, pairs: Tensor) -> Tensor:
        """Return (P,) guesses."""
        roles = self.looks(batch.features.detach().float()) + 4 * self.kinds(batch.class_probs)
        guesses = []
        for chunk in [pairs] if torch.jit.is_tracing() else pairs.split(CHUNK):
            shift, gate = sum_roles(roles, chunk).chunk(2, dim=1)
            guesses.append(self.judge(shift + self.layout(pair_code(batch, chunk)) * (1 + gate)))
        return FLOOR / 2 * (1 - torch.cat(guesses)[:, 0].float())

    def loss(self, batch: RelationBatch, probs: Tensor) -> Tensor:
        """`probs` are the head's (P, R), for `batch.pairs`."""
        target = probs.detach()[:, 1:].amax(dim=1).log().clamp(min=FLOOR)
        errors = F.mse_loss(self(batch, batch.pairs), target, reduction="none")
        return LOSS_WEIGHT * mean_over_ranks(errors)

    def select(self, batch: RelationBatch, images: list[Tensor]) -> list[Tensor]:
        """Keep the likeliest of each image's (P, 2) pairs, with their objects' scores counted."""
        pairs = torch.cat(images)
        scores = batch.given_scores
        if scores is None:
            scores = batch.class_probs[:, :-1].amax(dim=1)
        keys = self(batch, pairs) + scores.log()[pairs].sum(dim=1)
        return [
            own[key.argsort(descending=True, stable=True)[: self.keep]]
            for own, key in zip(images, keys.split([x.shape[0] for x in images]), strict=True)
        ]
