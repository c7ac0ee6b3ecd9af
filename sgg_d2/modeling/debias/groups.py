"""Group collaborative learning (GCL; Dong et al., 2022), around any classifier."""

import copy
from collections.abc import Sequence
from itertools import accumulate, combinations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.debias.frequency import FrequencyBias
from sgg_d2.modeling.debias.losses import PredicateLoss
from sgg_d2.modeling.distributed import mean_over_ranks, sum_over_ranks
from sgg_d2.modeling.heads import Classifier
from sgg_d2.modeling.layers import MASKED
from sgg_d2.modeling.priors import Priors

LEAST_KEEP_RATE = 0.01
FOREIGN_WEIGHT = 0.1  # in distillation, of a sample whose label the teacher lacks


class GroupLearning(nn.Module):
    """Trains K classifiers, the k-th on the k commonest groups of predicates, each on a balanced
    sample and taught by those before it. The last is the model's own, which alone is tested.

    Attributes:
        scopes: (K, R) the classes of each classifier.
        keep_rates: (K, R) the chance that a sample reaches a classifier, and so those before it.
    """

    scopes: Tensor
    keep_rates: Tensor

    def __init__(
        self,
        classifier: Classifier,
        frequency_bias: FrequencyBias | None,
        num_predicates: int,
        groups: Sequence[int],
        distillation: float = 1.0,
    ):
        """`groups` are sizes, commonest first, which are scaled to the number of predicates."""
        super().__init__()
        shares = (size / sum(groups) for size in accumulate(groups))
        self.ends = sorted({max(1, round(share * (num_predicates - 1))) for share in shares})
        self.distillation = distillation
        self.experts = [classifier.expert() for _ in self.ends[1:]]
        self.biases = [copy.deepcopy(frequency_bias) for _ in self.experts if frequency_bias]
        self.parts = nn.ModuleList([*self.experts, *self.biases])
        shape = len(self.ends), num_predicates
        self.register_buffer("scopes", torch.ones(shape, dtype=torch.bool), persistent=False)
        self.register_buffer("keep_rates", torch.ones(shape), persistent=False)

    def initialize(self, priors: Priors) -> None:
        ranked, counts = priors.classes.ranked, priors.classes.counts
        for row, end in enumerate(self.ends):
            own = ranked[:end]
            self.scopes[row, ranked[end:]] = False
            rates = (np.median(counts[own]) / counts[own].clip(min=1)).clip(LEAST_KEEP_RATE, 1)
            self.keep_rates[row, own] = self.keep_rates.new_tensor(rates)
        for bias, scope in zip(self.biases, self.scopes.cpu(), strict=False):
            bias.scope = scope

    def assign(self, labels: Tensor) -> Tensor:
        """Return (K, P) flags: which samples each classifier trains on."""
        rows = torch.arange(len(self.scopes), device=labels.device)[:, None]
        groups, related = (~self.scopes).sum(dim=0)[labels], labels > 0
        present = sum_over_ranks(groups[related].bincount(minlength=len(rows)))
        if not present.any():
            return labels.new_ones(len(rows), len(labels), dtype=torch.bool)
        active = int(present.nonzero().max()) + 1  # up to the batch's rarest group
        draws = torch.rand(len(labels), device=labels.device)
        kept = (draws <= self.keep_rates[:, labels]) & (rows < active)
        last = torch.where(kept, rows, -1).amax(dim=0)
        return torch.where(related, rows <= last, rows == (draws * active).long())

    def forward(
        self,
        logits: Tensor,
        embeddings: Tensor,
        triplets: Tensor,
        classes: Tensor,
        loss: PredicateLoss,
    ) -> dict[str, Tensor]:
        """Return the losses, given the model's own (P, R) logits and the (P, 2) labels it saw."""
        labels, outputs = triplets[:, 2], []
        for row, expert in enumerate(self.experts):
            own = expert.expert_logits(embeddings, triplets, self.scopes[row]).float()
            own = own + self.biases[row](classes) if self.biases else own
            outputs.append(own.masked_fill(~self.scopes[row], MASKED))
        outputs.append(logits)

        assigned = self.assign(labels)
        known = self.scopes[:, labels]  # to a classifier that lacks it, a predicate is background
        rows = zip(outputs, known, assigned, strict=True)
        total = torch.stack([loss(own[at], (labels * has)[at]) for own, has, at in rows]).sum()

        distilled = logits.new_zeros(())
        for teacher, student in combinations(range(len(outputs)), 2):
            chosen, columns = assigned[student], self.scopes[teacher, 1:]
            taught, learned = (
                outputs[row][chosen, 1:][:, columns].log_softmax(dim=1)
                for row in (teacher, student)
            )
            divergence = F.kl_div(learned, taught, reduction="none", log_target=True).sum(dim=1)
            weights = torch.where((known[teacher] & (labels > 0))[chosen], 1, FOREIGN_WEIGHT)
            distilled = distilled + mean_over_ranks(weights * divergence)
        return {"loss_predicate": total, "loss_distillation": self.distillation * distilled}
