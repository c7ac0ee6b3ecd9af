"""The equalization losses (Tan et al., 2020 and 2021), which spare rare classes discouragement."""

import math

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.config import as_keywords
from sgg_d2.modeling.debias.losses import LOSSES, PredicateLoss
from sgg_d2.modeling.distributed import cross_entropy, mean_over_ranks, sum_over_ranks
from sgg_d2.modeling.layers import MASKED
from sgg_d2.modeling.priors import Priors

PRIOR = 0.001  # the probability that each sigmoid starts from
SPARED_SHARE = 0.9  # of the rare classes, for each sample, in the softmax form


class _Sigmoids(PredicateLoss):
    """One sigmoid a class. Unless a frequency bias gives them a prior, they learn an offset."""

    def __init__(self, num_predicates: int, offset: bool):
        super().__init__()
        start = torch.full((num_predicates,), math.log(PRIOR / (1 - PRIOR)))
        self.bias = nn.Parameter(start) if offset else 0.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        relation = cfg.MODEL.RELATION
        return {
            "num_predicates": relation.NUM_PREDICATES + 1,
            "offset": not relation.FREQUENCY_BIAS,
        }

    def _weighted(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            logits + self.bias, targets.float(), weights, reduction="none"
        )
        return mean_over_ranks(losses.sum(dim=1))


@LOSSES.register("eql_v1")
class EqualizationV1(_Sigmoids):
    """A rare class is not pushed down by other foreground samples, only by the background."""

    is_rare: Tensor

    @configurable
    def __init__(
        self,
        *,
        num_predicates: int,
        offset: bool,
        head_fraction: float,
        threshold: float = 0.0,
        softmax: bool = False,
    ):
        """
        Args:
            threshold: the share of samples below which a class is rare. If 0, the tail is.
            softmax: use the form for tasks without a background.
        """
        super().__init__(num_predicates, offset and not softmax)
        self.head_fraction, self.threshold, self.softmax = head_fraction, threshold, softmax
        flags = torch.zeros(num_predicates, dtype=torch.bool)
        self.register_buffer("is_rare", flags, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        relation = cfg.MODEL.RELATION
        options = as_keywords(relation.LOSS.EQL_V1) | {"head_fraction": relation.HEAD_FRACTION}
        return super().from_config(cfg) | options

    def initialize(self, priors: Priors) -> None:
        counts = priors.classes.counts
        rare = priors.classes.is_tail(self.head_fraction)
        if self.threshold:
            rare[1:] = counts[1:] < self.threshold * counts.sum()
        self.is_rare.copy_(torch.from_numpy(rare))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = F.one_hot(labels, logits.shape[1]).bool()
        spared = (labels[:, None] > 0) & self.is_rare & ~targets
        if self.softmax:
            spared &= torch.rand_like(logits) < SPARED_SHARE
            return cross_entropy(logits.masked_fill(spared, MASKED), labels)
        spared[:, 0] = True  # the background has no output
        return self._weighted(logits, targets, (~spared).float())

    def probabilities(self, logits: Tensor) -> Tensor:
        if self.softmax:
            return super().probabilities(logits)
        foreground = (logits + self.bias).sigmoid()[:, 1:]
        return torch.cat([(1 - foreground).prod(dim=1, keepdim=True), foreground], dim=1)


@LOSSES.register("eql_v2")
class EqualizationV2(_Sigmoids):
    """Weights each class by the ratio of the positive to the negative gradient that it has had."""

    gradients: Tensor

    @configurable
    def __init__(
        self,
        *,
        num_predicates: int,
        offset: bool,
        gamma: float = 12.0,
        mu: float = 0.8,
        alpha: float = 4.0,
    ):
        super().__init__(num_predicates, offset)
        self.gamma, self.mu, self.alpha = gamma, mu, alpha
        # Positive and negative. In float32, late steps would be lost in the sums.
        self.register_buffer("gradients", torch.zeros(2, num_predicates, dtype=torch.float64))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        return super().from_config(cfg) | as_keywords(cfg.MODEL.RELATION.LOSS.EQL_V2)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        positive, negative = self.gradients
        ratios = torch.where(self.gradients.any(), positive / (negative + 1e-10), 100).float()
        down = (self.gamma * (ratios - self.mu)).sigmoid()
        targets = F.one_hot(labels, logits.shape[1]).bool()
        weights = torch.where(targets, 1 + self.alpha * (1 - down), down)
        weights[:, 0] = 1
        if self.training:
            sizes = weights * ((logits + self.bias).sigmoid() - targets.float()).abs()
            self.gradients += sum_over_ranks(
                torch.stack([sizes * targets, sizes * ~targets]).sum(1)
            )
        return self._weighted(logits, targets, weights)

    def probabilities(self, logits: Tensor) -> Tensor:
        scores = (logits + self.bias).sigmoid()
        return torch.cat([scores[:, :1], scores[:, 1:] * (1 - scores[:, :1])], dim=1)
