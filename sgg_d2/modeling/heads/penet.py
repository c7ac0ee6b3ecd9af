"""PE-Net's pair embedding (Zheng et al., 2023): word vectors, corrected by what is seen."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.config import as_keywords
from sgg_d2.errors import unknown_name
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import EMBEDDINGS, Embedding
from sgg_d2.modeling.layers import ObjectEmbedding, mlp

# How a subject and an object become one vector. "concat" is followed by a linear layer.
FUSIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "hybrid": lambda s, o: (s + o).relu() - (s - o).square(),
    "sum": torch.add,
    "difference": torch.sub,
    "product": torch.mul,
    "concat": lambda s, o: torch.cat([s, o], dim=1),
}


class GatedUpdate(nn.Module):
    """Add (or subtract) a gated share of the visual content, then apply a residual block."""

    def __init__(self, dim: int, dropout: float, sign: int):
        """With a `sign` of 0, there is only the residual block."""
        super().__init__()
        self.sign = sign
        if sign:
            self.gate = nn.Linear(2 * dim, dim)
        self.residual = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(dim)

    def forward(self, semantic: Tensor, visual: Tensor | None = None) -> Tensor:
        if visual is not None:
            gate = self.gate(torch.cat([semantic, visual], dim=1)).sigmoid()
            semantic = semantic.add(gate * visual, alpha=self.sign)
        return self.norm(semantic + self.residual(semantic))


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
        fusion: str = "hybrid",
        instance_content: bool = True,
    ):
        """Without `instance_content`, nothing that is seen enters: only the two classes do."""
        super().__init__()
        if fusion not in FUSIONS:
            raise unknown_name("MODEL.RELATION.EMBEDDING.PENET.FUSION", fusion, FUSIONS)
        self.output_dim, self.fusion, self.sees = dim, fusion, instance_content
        self.words = ObjectEmbedding(num_classes, word_dim)
        if self.sees:
            self.roles = nn.Linear(context_dim, 2 * dim)
            self.to_semantic = mlp(dim, 2 * dim, dim, dropout)
        # One of each for subjects, then one for objects.
        self.prototypes = nn.ModuleList(mlp(word_dim, dim // 2, dim) for _ in range(2))
        self.updates = nn.ModuleList(GatedUpdate(dim, dropout, +self.sees) for _ in range(2))
        if self.sees:
            self.reduce_union = mlp(union_dim, dim, dim)
        self.update_pair = GatedUpdate(dim, dropout, -self.sees)
        self.join = nn.Linear(2 * dim, dim) if fusion == "concat" else nn.Identity()

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        return as_keywords(cfg.MODEL.RELATION.EMBEDDING.PENET) | {
            "context_dim": context_dim,
            "union_dim": union_dim,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "word_dim": cfg.MODEL.WORD_VECTORS.DIM,
        }

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> list[Tensor]:
        """Return a tensor of N rows per role: its entities, or in training their inputs.

        Dropout is drawn per pair, so in training the entities can't be shared between pairs.
        """
        words = self.words(context.labels)
        inputs = [prototypes(words)[:, None] for prototypes in self.prototypes]
        if self.sees:
            visuals = self.roles(context.features)[:, None].chunk(2, dim=2)
            inputs = [torch.cat(parts, dim=1) for parts in zip(inputs, visuals, strict=True)]
        return inputs if self.training else self._entities(inputs)

    def _entities(self, inputs: list[Tensor]) -> list[Tensor]:
        return [
            update(rows[:, 0], self.to_semantic(rows[:, 1]) if self.sees else None)
            for update, rows in zip(self.updates, inputs, strict=True)
        ]

    def forward(self, prepared: list[Tensor], pairs: Tensor, union: Tensor) -> Tensor:
        gathered = [rows.index_select(0, pairs[:, role]) for role, rows in enumerate(prepared)]
        subjects, objects = self._entities(gathered) if self.training else gathered
        fused = self.join(FUSIONS[self.fusion](subjects, objects))
        visual = self.to_semantic(self.reduce_union(union)) if self.sees else None
        return self.update_pair(fused, visual)
