"""PE-Net's classifier: match each pair to a prototype made from its predicate's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.config import as_keywords
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.modeling.distributed import mean_over_ranks
from sgg_d2.modeling.heads.base import CLASSIFIERS, VectorClassifier
from sgg_d2.modeling.layers import INITIAL_LOG_SCALE, PredicateEmbedding, mlp, scaled_cosine
from sgg_d2.precision import in_float32

LOSS_NAMES = ("e_sim", "e_euc", "r_sim", "r_euc")


@in_float32
def squared_distances(points: Tensor, prototypes: Tensor) -> Tensor:
    """Return (P, R) distances from one matrix product, instead of (P, R, D) differences."""
    norms = points.square().sum(dim=1, keepdim=True) + prototypes.square().sum(dim=1)
    return norms - 2 * points @ prototypes.T


def margin_loss(points: Tensor, prototypes: Tensor, own: Tensor, k: int, margin: float) -> Tensor:
    """Ask each point to be nearer its `own` prototype, by `margin`, than the k nearest others."""
    distances = squared_distances(points, prototypes)
    others = distances.scatter(1, own[:, None], torch.inf)
    nearest = others.topk(min(k, len(prototypes) - 1), dim=1, largest=False).values.mean(dim=1)
    shortfall = distances.gather(1, own[:, None]).squeeze(1) - nearest + margin
    return mean_over_ranks(shortfall.relu())


@in_float32
def similarity_loss(prototypes: Tensor) -> Tensor:
    """The L2,1 norm of the prototypes' cosine matrix, per entry."""
    unit = F.normalize(prototypes, dim=1)
    return (unit @ unit.detach().T).norm(dim=1).sum() / len(unit) ** 2


@dataclass(frozen=True)
class PrototypeSpace:
    """The layers and losses of the space where PE-Net compares pairs with prototypes."""

    dropout: float = 0.2
    gamma1: float = 1.0
    k1: int = 10
    gamma2: float = 7.0
    k2: int = 1
    losses: Sequence[str] = LOSS_NAMES

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        space = cls(**as_keywords(cfg.MODEL.RELATION.CLASSIFIER.PROTOTYPES))
        for name in space.losses:
            if name not in LOSS_NAMES:
                raise unknown_name("entry of PROTOTYPES.LOSSES", name, LOSS_NAMES)
        if not {"e_sim", "e_euc"} & set(space.losses):
            raise InputError("PROTOTYPES.LOSSES needs e_sim or e_euc: the others see no pair.")
        return space

    def to_prototype(self, word_dim: int, dim: int) -> nn.Module:
        return mlp(word_dim, dim // 2, dim)

    def projection(self, dim: int) -> nn.Module:
        """Return the map from `dim` to 2 × `dim` that pairs and prototypes share."""
        return nn.Sequential(nn.ReLU(), nn.Dropout(self.dropout), mlp(dim, dim, 2 * dim))

    def regularize(self, points: Tensor, prototypes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return the chosen losses but for L_e_sim, which is the predicate loss."""
        itself = torch.arange(len(prototypes), device=prototypes.device)
        losses = {
            "e_euc": margin_loss(points, prototypes, labels, self.k1, self.gamma1),
            "r_sim": similarity_loss(prototypes),
            # A prototype's distance to itself is zero, which leaves the margin to its neighbours.
            "r_euc": margin_loss(prototypes, prototypes.detach(), itself, self.k2, self.gamma2),
        }
        return {f"loss_{name}": loss for name, loss in losses.items() if name in self.losses}


@CLASSIFIERS.register("prototypes")
class PrototypeClassifier(VectorClassifier):
    @configurable
    def __init__(
        self, *, input_dim: int, num_predicates: int, word_dim: int, space: PrototypeSpace
    ):
        super().__init__(num_predicates, 2 * input_dim)
        self.space = space
        self.words = PredicateEmbedding(num_predicates, word_dim)
        self.to_prototype = space.to_prototype(word_dim, input_dim)
        self.project = space.projection(input_dim)
        self.log_scale = nn.Parameter(torch.tensor(INITIAL_LOG_SCALE))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        options = {"word_dim": cfg.MODEL.WORD_VECTORS.DIM, "space": PrototypeSpace.from_config(cfg)}
        return super().from_config(cfg, input_dim) | options

    def compute_vectors(self) -> Tensor:
        return self.project(self.to_prototype(self.words.weight))

    def forward(self, embeddings: Tensor) -> Tensor:
        points, prototypes = self.project(embeddings), self.class_vectors()
        if "e_sim" not in self.space.losses:  # no angle has been trained
            return -squared_distances(points, prototypes)
        return scaled_cosine(points, prototypes, self.log_scale)

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        self.stale = True
        points, prototypes = self.project(embeddings), self.compute_vectors()
        losses = self.space.regularize(points, prototypes, triplets[:, 2])
        if "e_sim" not in self.space.losses:
            return None, losses
        return scaled_cosine(points, prototypes, self.log_scale), losses
