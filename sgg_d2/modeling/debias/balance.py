"""How common each predicate is, and the dial that trades common ones for informative ones."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BACKGROUND_LEAD = 4.0  # as a logit: most pairs have no relation


class Balance(nn.Module):
    """Weighs each predicate by its training count to the power of minus `amount`.

    At 0 the likeliest predicate wins, which suits R@K. Near 1 every predicate is worth alike in
    total, which suits mR@K (Menon et al., 2021).

    Attributes:
        added: for each predicate added after training, the place of the count that it borrows.
    """

    counts: Tensor

    def __init__(self, counts: Sequence[int], amount: float):
        super().__init__()
        self.amount, self.added = amount, list[int]()
        self.register_buffer("counts", torch.tensor(counts).float() + 1, persistent=False)

    def log_prior(self) -> Tensor:
        """Return (R,) logarithms of the counts over their mean, after the background's."""
        known = (self.counts / self.counts.mean()).log()
        return F.pad(torch.cat([known, known[self.added]]), (1, 0), value=BACKGROUND_LEAD)

    def forward(self, probs: Tensor, amount: float | None = None) -> Tensor:
        """Reweigh (P, R) probabilities, each row keeping its sum."""
        if (amount := self.amount if amount is None else amount) == 0:
            return probs
        priors = self.log_prior()[1:]
        # A typical relation is left as likely, against the background, as it was.
        typical = (priors[: len(self.counts)] * self.counts).sum() / self.counts.sum()
        weighted = probs * F.pad(amount * (typical - priors), (1, 0)).exp().to(probs.device)
        return F.normalize(weighted, 1, dim=1) * probs.sum(dim=1, keepdim=True)
