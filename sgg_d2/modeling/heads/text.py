"""The ready model's head, which makes each predicate's weights from its name."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import CLASSIFIERS, EMBEDDINGS, Classifier, Embedding
from sgg_d2.modeling.layers import ResidualBlock, sum_roles
from sgg_d2.modeling.names import NameTable


@EMBEDDINGS.register("residual")
class ResidualEmbedding(Embedding):
    """A residual block on union + FC(subject) + FC(object)."""

    @configurable
    def __init__(self, *, context_dim: int, union_dim: int, dropout: float):
        super().__init__()
        self.output_dim = union_dim
        self.roles = nn.Linear(context_dim, 2 * union_dim)
        self.layers = nn.Sequential(ResidualBlock(union_dim, dropout), nn.LayerNorm(union_dim))

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        dropout = cfg.MODEL.RELATION.CONTEXT.DROPOUT / 2
        return {"context_dim": context_dim, "union_dim": union_dim, "dropout": dropout}

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> Tensor:
        return self.roles(context.features)

    def forward(self, prepared: Tensor, pairs: Tensor, union: Tensor) -> Tensor:
        return self.layers(union + sum_roles(prepared, pairs))


@CLASSIFIERS.register("text")
class TextClassifier(Classifier):
    """A linear classifier whose weights and biases are a linear map of the names' vectors."""

    @configurable
    def __init__(self, *, input_dim: int, num_predicates: int, text_dim: int, dropout: float):
        super().__init__()
        self.names = NameTable("predicates", num_predicates - 1, text_dim)
        self.read = nn.Sequential(nn.Dropout(dropout), nn.Linear(text_dim, input_dim + 1))
        self.background = nn.Linear(input_dim, 1)
        self.scale = 2 / input_dim**0.5

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return super().from_config(cfg, input_dim) | {
            "text_dim": cfg.MODEL.TEXT_ENCODER.DIM,
            "dropout": cfg.MODEL.RELATION.CONTEXT.DROPOUT,
        }

    def forward(self, embeddings: Tensor) -> Tensor:
        rows = self.read(self.names())
        related = F.linear(embeddings, self.scale * rows[:, :-1], rows[:, -1])
        return torch.cat([self.background(embeddings), related], dim=1)
