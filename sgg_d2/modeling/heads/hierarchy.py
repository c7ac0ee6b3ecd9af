"""HP's levels: classifiers that train on ever narrower samples, and vote at test time."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.modeling.heads.base import Classifier
from sgg_d2.modeling.layers import MASKED
from sgg_d2.modeling.priors import Priors

# They train on all pairs, on related pairs, on the tail, and on the rarer half of the tail.
LEVELS = ("bp", "fip", "iip", "mgip")


def alphas_key(cfg: CfgNode) -> str:
    """Return the key under `CLASSIFIER.HP` that holds the ensemble's weights for the task."""
    return "SGDET_ALPHAS" if cfg.MODEL.RELATION.TASK == "sgdet" else "ALPHAS"


class Hierarchy(nn.Module):
    """Which L levels there are, which classes each trains on, and how they are combined.

    Attributes:
        scopes: (L, R) flags, in training.
        alphas: the weight of each level's vote, but for the first level's, which is 1.
    """

    scopes: Tensor

    @configurable
    def __init__(
        self,
        *,
        levels: Sequence[str],
        num_predicates: int,
        omega: float,
        alphas: Sequence[float],
        head_fraction: float,
    ):
        """`alphas` are those of FIP, IIP and MGIP, whichever of them are among the `levels`."""
        super().__init__()
        self.levels = [level for level in LEVELS if level in levels]
        if not levels or len(self.levels) != len(levels):
            raise InputError(f"HP's LEVELS are one or more of {list(LEVELS)}, not {list(levels)}.")
        self.voters = [LEVELS.index(level) - 1 for level in self.levels[1:]]  # places in `alphas`
        numbers = all(isinstance(alpha, int | float) for alpha in alphas)
        if not (numbers and max(self.voters, default=-1) < len(alphas) < len(LEVELS)):
            raise InputError(
                f"HP's ALPHAS are the weights of FIP, IIP and MGIP, in that order, up to "
                f"{self.levels[-1].upper()} at least. They can't be {list(alphas)}."
            )
        self.alphas = [alphas[place] for place in self.voters]
        self.omega, self.head_fraction = omega, head_fraction
        self.has_base = self.levels[0] == "bp"
        self.informative = list(enumerate(self.levels))[self.has_base :]
        scopes = torch.ones(len(self.levels), num_predicates, dtype=torch.bool)
        self.register_buffer("scopes", scopes, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        relation, hp = cfg.MODEL.RELATION, cfg.MODEL.RELATION.CLASSIFIER.HP
        return {
            "levels": hp.LEVELS,
            "num_predicates": relation.NUM_PREDICATES + 1,
            "omega": hp.OMEGA,
            "alphas": hp[alphas_key(cfg)],
            "head_fraction": relation.HEAD_FRACTION,
        }

    def initialize(self, priors: Priors) -> None:
        ranked, is_tail = priors.classes.ranked, priors.classes.is_tail(self.head_fraction)
        tail = [index for index in ranked if is_tail[index]]
        members = {"fip": ranked, "iip": tail, "mgip": tail[len(tail) // 2 :]}
        for row, level in self.informative:
            self.scopes[row] = False
            self.scopes[row, members[level]] = True

    def combine(self, branches: Tensor, alphas: Sequence[float] | None = None) -> Tensor:
        """Turn (L, P, R) logits into (P, R). The background is the base level's alone."""
        logits = branches[0].clone()
        for alpha, votes in zip(
            self.alphas if alphas is None else alphas, branches[1:], strict=True
        ):
            logits[:, 1:] += alpha * votes[:, 1:]
        if not self.has_base:
            logits[:, 0] = MASKED
        return logits


class HierarchicalClassifier(Classifier):
    """A classifier with a set of logits per level."""

    hierarchy: Hierarchy

    def branches(self, embeddings: Tensor, classes: Tensor | None) -> Tensor:
        """Return each level's test-time logits, as (L, P, R) in float32."""
        raise NotImplementedError

    def score(self, embeddings: Tensor, classes: Tensor | None) -> Tensor:
        return self.hierarchy.combine(self.branches(embeddings, classes))

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.score(embeddings, None)
