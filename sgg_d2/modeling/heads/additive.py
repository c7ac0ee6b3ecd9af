"""GPS-Net's pair embedding."""

from detectron2.config import configurable
from torch import Tensor

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.heads.base import EMBEDDINGS, Embedding
from sgg_d2.modeling.layers import dense, join_roles


@EMBEDDINGS.register("additive")
class AdditiveEmbedding(Embedding):
    """union + ReLU(FC([subject, object]))."""

    @configurable
    def __init__(self, *, context_dim: int, hidden_dim: int, union_dim: int):
        super().__init__()
        self.output_dim = union_dim
        self.roles = dense(context_dim, 2 * hidden_dim)
        self.join = dense(2 * hidden_dim, union_dim)

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> Tensor:
        return self.roles(context.features)

    def forward(self, prepared: Tensor, pairs: Tensor, union: Tensor) -> Tensor:
        return union + self.join(join_roles(prepared, pairs))
