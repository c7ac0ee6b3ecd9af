"""The pair embedding of Motifs and HP (HP appendix, Eq. 14)."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.config import as_keywords
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import EMBEDDINGS, Embedding


@EMBEDDINGS.register("gated")
class GatedEmbedding(Embedding):
    """FC([subject, object]) ⊙ union, followed with `shortcut` by [subject, object] itself."""

    @configurable
    def __init__(
        self,
        *,
        context_dim: int,
        hidden_dim: int,
        union_dim: int,
        relu: bool = False,
        shortcut: bool = False,
    ):
        super().__init__()
        self.relu, self.shortcut = relu, shortcut
        self.output_dim = union_dim + (2 * hidden_dim if shortcut else 0)
        self.roles = nn.Linear(context_dim, 2 * hidden_dim)
        self.join = nn.Linear(2 * hidden_dim, union_dim)
        nn.init.normal_(self.roles.weight, std=10 / context_dim**0.5)  # LSTM outputs are small
        nn.init.xavier_normal_(self.join.weight)
        for layer in (self.roles, self.join):
            nn.init.zeros_(layer.bias)

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        options = as_keywords(cfg.MODEL.RELATION.EMBEDDING.GATED)
        return super().from_config(cfg, context_dim, union_dim) | options

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> list[Tensor]:
        roles = self.roles(context.features)
        subjects, objects = (roles.relu() if self.relu else roles).chunk(2, dim=1)
        # A linear layer over a concatenation is a sum, each term of which reads one object.
        subject_weight, object_weight = self.join.weight.chunk(2, dim=1)
        terms = [
            F.linear(subjects, subject_weight, self.join.bias),
            F.linear(objects, object_weight),
        ]
        return [*terms, subjects, objects] if self.shortcut else terms

    def forward(self, prepared: list[Tensor], pairs: Tensor, union: Tensor) -> Tensor:
        subjects, objects, *ungated = (
            rows.index_select(0, pairs[:, index % 2]) for index, rows in enumerate(prepared)
        )
        gated = (subjects + objects) * union
        return torch.cat([gated, *ungated], dim=1) if ungated else gated
