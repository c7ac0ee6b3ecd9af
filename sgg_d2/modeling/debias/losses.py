"""Predicate losses on a softmax."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.config import as_keywords
from sgg_d2.modeling.distributed import cross_entropy, mean_over_ranks
from sgg_d2.modeling.priors import Priors
from sgg_d2.registry import Parts


class PredicateLoss(nn.Module):
    """Built as `cls(cfg)`. A loss also says how the logits that it trains become probabilities."""

    takes_all = False  # whether a pair's labels come as (P, R) flags of all its predicates

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return a scalar for (P, R) float32 logits and (P,) labels. P may be zero."""
        raise NotImplementedError

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)


LOSSES: Parts[PredicateLoss] = Parts("LOSS")


@LOSSES.register("cross_entropy")
class CrossEntropy(PredicateLoss):
    @configurable
    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        return {}

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels)


@LOSSES.register("reweighted")
class Reweighted(PredicateLoss):
    """The class-balanced loss (Cui et al., 2019): a class weighs (1 - β) / (1 - β^count)."""

    weights: Tensor

    @configurable
    def __init__(self, *, num_predicates: int, beta: float):
        super().__init__()
        self.beta = beta
        self.register_buffer("weights", torch.ones(num_predicates), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        relation = cfg.MODEL.RELATION
        return {
            "num_predicates": relation.NUM_PREDICATES + 1,
            "beta": relation.LOSS.REWEIGHTED.BETA,
        }

    def initialize(self, priors: Priors) -> None:
        counts = torch.tensor(priors.classes.counts, dtype=torch.float64)
        counts[0] = 2 * counts.sum()  # as in FGPL
        weights = (1 - self.beta) / (1 - self.beta ** counts.clamp(min=1))
        self.weights.copy_(weights / weights.mean())

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        return mean_over_ranks(losses, self.weights[labels])


@LOSSES.register("focal")
class Focal(PredicateLoss):
    """The focal loss (Lin et al., 2017). The foreground weighs α, and the background 1 - α."""

    @configurable
    def __init__(self, *, gamma: float, alpha: float):
        super().__init__()
        self.gamma, self.alpha = gamma, alpha

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        return as_keywords(cfg.MODEL.RELATION.LOSS.FOCAL)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        doubt = -(-losses).expm1().clamp(max=-1e-12)  # at zero, a γ below 1 has no gradient
        weights = torch.where(labels > 0, self.alpha, 1 - self.alpha)
        return mean_over_ranks(weights * doubt**self.gamma * losses)


@LOSSES.register("sigmoid")
class Sigmoids(PredicateLoss):
    """A yes or no for each predicate, since a pair may have several.

    Annotators leave out most relations, so a pair without any counts for less.
    """

    takes_all = True

    @configurable
    def __init__(self, *, background_weight: float):
        super().__init__()
        self.background_weight = background_weight

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        return as_keywords(cfg.MODEL.RELATION.LOSS.SIGMOID)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        flags, odds = labels[:, 1:], logits[:, 1:] - logits[:, :1]
        losses = F.binary_cross_entropy_with_logits(odds, flags.float(), reduction="none")
        weights = torch.where(flags.sum(dim=1) > 0, 1.0, self.background_weight)
        return mean_over_ranks(losses.sum(dim=1), weights)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the chances of no predicate and of each, scaled to a sum of 1."""
        odds = logits[:, 1:] - logits[:, :1]
        none = -F.softplus(odds).sum(dim=1, keepdim=True)
        return torch.cat([none, -F.softplus(-odds)], dim=1).softmax(dim=1)
