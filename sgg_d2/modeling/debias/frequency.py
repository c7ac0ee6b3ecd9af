"""The frequency bias of Neural Motifs."""

import torch
from torch import Tensor, nn

from sgg_d2.modeling.priors import Priors


def log_frequencies(counts: Tensor) -> Tensor:
    return (counts / counts.sum(dim=-1, keepdim=True) + 1e-3).log()


class FrequencyBias(nn.Module):
    """A trainable logit per (subject class, object class, predicate), started from the counts."""

    def __init__(self, num_classes: int, num_predicates: int):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(num_classes, num_classes, num_predicates))
        self.scope: Tensor | int = 1  # (R,) flags, if only some predicates are to be counted

    def initialize(self, priors: Priors) -> None:
        counts = torch.from_numpy(priors.statistics.pair_counts())
        self.bias.copy_(log_frequencies(counts * self.scope))

    def forward(self, classes: Tensor) -> Tensor:
        """Return (P, R) logits for (P, 2) subject and object classes."""
        rows = classes[:, 0] * len(self.bias) + classes[:, 1]
        return self.bias.flatten(0, 1).index_select(0, rows)
