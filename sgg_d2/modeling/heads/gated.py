"""The pair embedding of Motifs and HP (HP appendix, Eq. 14)."""

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import EMBEDDINGS, Embedding


@EMBEDDINGS.register("gated")
class GatedEmbedding(Embedding):
    """FC([subject, object]) ⊙ union."""

    @configurable
    def __init__(self, *, context_dim: int, hidden_dim: int, union_dim: int):
        super().__init__()
        self.output_dim = union_dim
        self.roles = nn.Linear(context_dim, 2 * hidden_dim)
        self.join = nn.Linear(2 * hidden_dim, union_dim)
        nn.init.normal_(self.roles.weight, std=10 / context_dim**0.5)  # LSTM outputs are small
        nn.init.xavier_normal_(self.join.weight)
        for layer in (self.roles, self.join):
            nn.init.zeros_(layer.bias)

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        hidden_dim = cfg.MODEL.RELATION.CONTEXT.HIDDEN_DIM
        return {"context_dim": context_dim, "hidden_dim": hidden_dim, "union_dim": union_dim}

    def prepare(self, context: ContextOutput) -> tuple[Tensor, Tensor]:
        # A linear layer over a concatenation is a sum, each term of which reads one object.
        subjects, objects = self.roles(context.features).chunk(2, dim=1)
        subject_weight, object_weight = self.join.weight.chunk(2, dim=1)
        return F.linear(subjects, subject_weight, self.join.bias), F.linear(objects, object_weight)

    def forward(self, prepared: tuple[Tensor, Tensor], pairs: Tensor, union: Tensor) -> Tensor:
        subjects, objects = prepared
        return (
            subjects.index_select(0, pairs[:, 0]) + objects.index_select(0, pairs[:, 1])
        ) * union
