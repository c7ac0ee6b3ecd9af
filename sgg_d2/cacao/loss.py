"""The adaptive semantic cluster loss."""

from math import log

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F

CLUSTERS_PER_PREDICATE = 39 / 50  # the release's, for Visual Genome
_SCALE = 9.0


def soft_targets(embeddings: Tensor, num_clusters: int, seed: int) -> Tensor:
    """Return each label's targets, (R, R): 1 for itself, cosine / size for its cluster's others."""
    means = KMeans(min(num_clusters, len(embeddings)), n_init=10, random_state=seed)
    clusters = torch.from_numpy(means.fit_predict(embeddings.numpy()))
    together = clusters[:, None] == clusters
    unit = F.normalize(embeddings, dim=1)
    cosines = (unit @ unit.T).clamp(min=0)  # a negative target would leave the loss unbounded
    return (together * cosines / together.sum(dim=1, keepdim=True)).fill_diagonal_(1)


class ClusterLoss(nn.Module):
    """The mean of -t_k log(exp(z_k) / Σ_j a_j exp(z_j)), where a_j = 9 (ẑ_j / ẑ_y) (n_y / n_j).

    That count ratio, the release's, pushes rare rivals down hardest. `favor_tail` inverts it.
    """

    targets: Tensor
    log_weights: Tensor

    def __init__(self, *, targets: Tensor, counts: Tensor, favor_tail: bool = False):
        super().__init__()
        self.register_buffer("targets", targets)
        self.register_buffer("log_weights", counts.clamp(min=1).log() * (1 if favor_tail else -1))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Take (B, R) logits and (B,) labels."""
        low, high = logits.amin(dim=1, keepdim=True), logits.amax(dim=1, keepdim=True)
        scaled = 1 + (logits - low) / (high - low).clamp(min=1e-6)
        weights = scaled.log() + self.log_weights
        log_a = log(_SCALE) + weights - weights.gather(1, labels[:, None])
        log_shares = logits - (logits + log_a).logsumexp(dim=1, keepdim=True)
        return -(self.targets[labels] * log_shares).mean()
