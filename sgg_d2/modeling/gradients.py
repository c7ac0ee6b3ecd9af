"""How much each class is pushed up and down in training (HP appendix, section 2)."""

from typing import Any

import torch
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.distributed import sum_over_ranks
from sgg_d2.modeling.heads import Classifier, HierarchicalClassifier, VectorClassifier
from sgg_d2.modeling.layers import MASKED
from sgg_d2.statistics import ClassCounts


class GradientStatistics(nn.Module):
    """Sums over all steps and ranks, per level and class.

    Attributes:
        sums: (L, 4, R) positive gradients, negative gradients, the true class's probabilities and
            the samples.
    """

    sums: Tensor

    def __init__(self, classifier: Classifier, num_predicates: int):
        super().__init__()
        self.levels = ["bp"]
        if isinstance(classifier, HierarchicalClassifier):
            self.levels = classifier.hierarchy.levels
        shape = len(self.levels), 4, num_predicates
        self.register_buffer("sums", torch.zeros(shape, dtype=torch.float64))

    def add_base(self, loss: Tensor, logits: Tensor, probs: Tensor, labels: Tensor) -> None:
        """Take the gradients from the loss itself, so that its weights count."""
        (gradients,) = torch.autograd.grad(loss, logits, retain_graph=True)
        divisor = sum_over_ranks(labels.new_tensor(len(labels))) / comm.get_world_size()
        self._add(0, gradients * divisor, probs, labels)

    @torch.no_grad()
    def add_informative(self, classifier: Classifier, embeddings: Tensor, triplets: Tensor) -> None:
        """Their losses contrast samples, so take a softmax's over each level's classes instead."""
        if not isinstance(classifier, HierarchicalClassifier):
            return
        branches, labels = classifier.branches(embeddings, triplets[:, :2]), triplets[:, 2]
        if isinstance(classifier, VectorClassifier):
            classifier.stale = True  # the step that is under way will change them
        for row, _ in classifier.hierarchy.informative:
            scope = classifier.hierarchy.scopes[row]
            chosen = scope[labels]
            probs = branches[row, chosen].masked_fill(~scope, MASKED).softmax(dim=1)
            self._add(row, probs - F.one_hot(labels[chosen], len(scope)), probs, labels[chosen])

    @torch.no_grad()
    def _add(self, row: int, gradients: Tensor, probs: Tensor, labels: Tensor) -> None:
        own, sizes = F.one_hot(labels, probs.shape[1]), gradients.abs()
        terms = torch.stack([sizes * own, sizes * (1 - own), probs * own, own])
        self.sums[row] += sum_over_ranks(terms.sum(dim=1))

    def report(self, classes: ClassCounts, head_fraction: float) -> dict[str, Any]:
        """Return each level's ratios and mean probabilities; None for a class that it never saw."""
        is_tail, levels = classes.is_tail(head_fraction), {}
        for level, sums in zip(
            self.levels, self.sums[:, :, classes.ranked].mT.tolist(), strict=True
        ):
            levels[level] = {
                "ratio": [up / down if count and down else None for up, down, _, count in sums],
                "probability": [total / count if count else None for *_, total, count in sums],
            }
        return {
            "predicates": [classes.names[index] for index in classes.ranked],
            "head_predicates": [classes.names[c] for c in classes.ranked if not is_tail[c]],
            "levels": levels,
        }
