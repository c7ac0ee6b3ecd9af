"""PE-Net's pair embedding (Zheng et al., 2023): word vectors, corrected by what is seen."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import EMBEDDINGS, Embedding
from sgg_d2.modeling.layers import ObjectEmbedding, mlp


class GatedUpdate(nn.Module):
    """Add (or subtract) a gated share of the visual content, then apply a residual block."""

    def __init__(self, dim: int, dropout: float, sign: int = 1):
        super().__init__()
        self.sign = sign
        self.gate = nn.Linear(2 * dim, dim)
        self.residual = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(dim)

    def forward(self, semantic: Tensor, visual: Tensor) -> Tensor:
        gate = self.gate(torch.cat([semantic, visual], dim=1)).sigmoid()
        mixed = semantic.add(gate * visual, alpha=self.sign)
        return self.norm(mixed + self.residual(mixed))


@EMBEDDINGS.register("penet")
class PENetEmbedding(Embedding):
    @configurable
    def __init__(
        self,
        *,
        context_dim: int,
        union_dim: int,
        num_classes: int,
        word_dim: int,
        dim: int,
        dropout: float,
    ):
        super().__init__()
        self.output_dim = dim
        self.words = ObjectEmbedding(num_classes, word_dim)
        self.roles = nn.Linear(context_dim, 2 * dim)
        self.to_semantic = mlp(dim, 2 * dim, dim, dropout)
        # One of each for subjects, then one for objects.
        self.prototypes = nn.ModuleList(mlp(word_dim, dim // 2, dim) for _ in range(2))
        self.updates = nn.ModuleList(GatedUpdate(dim, dropout) for _ in range(2))
        self.reduce_union = mlp(union_dim, dim, dim)
        self.update_pair = GatedUpdate(dim, dropout, sign=-1)

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        return {
            "context_dim": context_dim,
            "union_dim": union_dim,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "word_dim": cfg.MODEL.WORD_VECTORS.DIM,
            "dim": cfg.MODEL.RELATION.EMBEDDING.PENET.DIM,
            "dropout": cfg.MODEL.RELATION.EMBEDDING.PENET.DROPOUT,
        }

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> list[Tensor]:
        """Return a tensor of N rows per role: its entities, or in training their two inputs.

        Dropout is drawn per pair, so in training the entities can't be shared between pairs.
        """
        words, visuals = self.words(context.labels), self.roles(context.features).chunk(2, dim=1)
        inputs = [torch.stack([self.prototypes[role](words), visuals[role]], 1) for role in (0, 1)]
        return inputs if self.training else self._entities(inputs)

    def _entities(self, inputs: list[Tensor]) -> list[Tensor]:
        return [
            update(rows[:, 0], self.to_semantic(rows[:, 1]))
            for update, rows in zip(self.updates, inputs, strict=True)
        ]

    def forward(self, prepared: list[Tensor], pairs: Tensor, union: Tensor) -> Tensor:
        gathered = [rows.index_select(0, pairs[:, role]) for role, rows in enumerate(prepared)]
        subjects, objects = self._entities(gathered) if self.training else gathered
        fused = (subjects + objects).relu() - (subjects - objects).square()
        return self.update_pair(fused, self.to_semantic(self.reduce_union(union)))
