"""Scene-Graph-Benchmark's Transformer context."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.config import as_keywords
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput, ObjectInputs
from sgg_d2.modeling.layers import BoxEncoder, ObjectEmbedding
from sgg_d2.precision import in_float32


class Encoder(nn.Module):
    """A projection, then post-norm self-attention layers within each image."""

    def __init__(self, input_dim: int, dim: int, num_layers: int, num_heads: int, dropout: float):
        super().__init__()
        self.project = nn.Linear(input_dim, dim)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(dim, num_heads, 4 * dim, dropout, batch_first=True)
            for _ in range(num_layers)
        )

    def forward(self, rows: Tensor, batch: RelationBatch) -> Tensor:
        return self._attend(self.project(rows), batch)

    @in_float32  # torch's fused layer does not notice autocast on a CPU
    def _attend(self, rows: Tensor, batch: RelationBatch) -> Tensor:
        states = batch.pad(rows)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=batch.is_padding)
        return batch.unpad(states)


@CONTEXTS.register("transformer")
class TransformerContext(Context):
    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_classes: int,
        word_dim: int,
        hidden_dim: int,
        predicts_labels: bool,
        object_layers: int = 4,
        edge_layers: int = 2,
        heads: int = 8,
        dropout: float = 0.1,
    ):
        super().__init__()
        self.output_dim = hidden_dim
        self.inputs = ObjectInputs(input_dim, num_classes, word_dim, BoxEncoder(dropout=dropout))
        self.objects = Encoder(self.inputs.output_dim, hidden_dim, object_layers, heads, dropout)
        if predicts_labels:
            self.labeller = nn.Linear(hidden_dim, num_classes + 1)
        self.edge_words = ObjectEmbedding(num_classes, word_dim)
        self.edges = Encoder(
            input_dim + hidden_dim + word_dim, hidden_dim, edge_layers, heads, dropout
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        options = as_keywords(cfg.MODEL.RELATION.CONTEXT.TRANSFORMER)
        return super().from_config(cfg, input_dim) | options

    def forward(self, batch: RelationBatch) -> ContextOutput:
        context = self.objects(self.inputs(batch), batch)
        logits, labels = None, batch.given_labels
        if labels is None:
            logits = self.labeller(context)
            labels = batch.decide_labels(logits)
        edge_inputs = torch.cat([batch.features, context, self.edge_words(labels)], dim=1)
        return ContextOutput(self.edges(edge_inputs, batch), labels, logits)
