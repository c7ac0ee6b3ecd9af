"""PE-Net's classifier: match each pair to a prototype made from its predicate's name."""

from dataclasses import dataclass
from typing import Self

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.distributed import mean_over_ranks
from sgg_d2.modeling.heads.base import CLASSIFIERS, VectorClassifier
from sgg_d2.modeling.layers import INITIAL_LOG_SCALE, PredicateEmbedding, mlp, scaled_cosine
from sgg_d2.precision import in_float32


@in_float32
def margin_loss(points: Tensor, prototypes: Tensor, own: Tensor, k: int, margin: float) -> Tensor:
    """Ask each point to be nearer its `own` prototype, by `margin`, than the k nearest others.

    Distances are squared, and come from one matrix product instead of (P, R, D) differences.
    """
    norms = points.square().sum(dim=1, keepdim=True) + prototypes.square().sum(dim=1)
    distances = norms - 2 * points @ prototypes.T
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

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        return cls(
            **{key.lower(): v for key, v in cfg.MODEL.RELATION.CLASSIFIER.PROTOTYPES.items()}
        )

    def layers(self, word_dim: int, dim: int) -> tuple[nn.Module, nn.Module]:
        """Return the map from words to `dim`, and the one to 2 × `dim` that pairs share."""
        to_prototype = mlp(word_dim, dim // 2, dim)
        return to_prototype, nn.Sequential(
            nn.ReLU(), nn.Dropout(self.dropout), mlp(dim, dim, 2 * dim)
        )

    def losses(self, points: Tensor, prototypes: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return three of PE-Net's four losses. The fourth, L_e_sim, is the predicate loss."""
        itself = torch.arange(len(prototypes), device=prototypes.device)
        return {
            "loss_e_euc": margin_loss(points, prototypes, labels, self.k1, self.gamma1),
            "loss_r_sim": similarity_loss(prototypes),
            # A prototype's distance to itself is zero, which leaves the margin to its neighbours.
            "loss_r_euc": margin_loss(
                prototypes, prototypes.detach(), itself, self.k2, self.gamma2
            ),
        }


@CLASSIFIERS.register("prototypes")
class PrototypeClassifier(VectorClassifier):
    @configurable
    def __init__(
        self, *, input_dim: int, num_predicates: int, word_dim: int, space: PrototypeSpace
    ):
        super().__init__(num_predicates, 2 * input_dim)
        self.space = space
        self.words = PredicateEmbedding(num_predicates, word_dim)
        self.to_prototype, self.project = space.layers(word_dim, input_dim)
        self.log_scale = nn.Parameter(torch.tensor(INITIAL_LOG_SCALE))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        options = {"word_dim": cfg.MODEL.WORD_VECTORS.DIM, "space": PrototypeSpace.from_config(cfg)}
        return super().from_config(cfg, input_dim) | options

    def compute_vectors(self) -> Tensor:
        return self.project(self.to_prototype(self.words.weight))

    def forward(self, embeddings: Tensor) -> Tensor:
        return scaled_cosine(self.project(embeddings), self.class_vectors(), self.log_scale)

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        self.stale = True
        points, prototypes = self.project(embeddings), self.compute_vectors()
        losses = self.space.losses(points, prototypes, triplets[:, 2])
        return scaled_cosine(points, prototypes, self.log_scale), losses
