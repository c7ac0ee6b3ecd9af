"""Predicate losses."""

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.registry import Parts


class PredicateLoss(nn.Module):
    """Built as `cls(cfg)`. A loss also says how the logits that it trains become probabilities."""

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
