"""Stacked hybrid attention (Dong et al., 2022), which HP's appendix calls SHL."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.config import as_keywords
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput, ObjectInputs
from sgg_d2.modeling.geometry import box_code
from sgg_d2.modeling.layers import BoxEncoder, ObjectEmbedding, mlp
from sgg_d2.precision import in_float32


class AttentionBlock(nn.Module):
    """A post-norm Transformer layer whose keys and values may come from another stream."""

    def __init__(self, dim: int, heads: int, dropout: float):
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, dropout, batch_first=True)
        self.feed_forward = mlp(dim, 4 * dim, dim)
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, source: Tensor, is_padding: Tensor) -> Tensor:
        read, _ = self.attention(states, source, source, is_padding, need_weights=False)
        states = self.norms[0](states + self.dropout(read))
        return self.norms[1](states + self.dropout(self.feed_forward(states)))


class HybridEncoder(nn.Module):
    """A visual and a textual stream, each attending to itself and to the other. Gives their sum."""

    def __init__(self, input_dims: list[int], dim: int, layers: int, heads: int, dropout: float):
        super().__init__()
        self.project = nn.ModuleList(nn.Linear(width, dim) for width in input_dims)
        self.blocks = nn.ModuleList(AttentionBlock(dim, heads, dropout) for _ in range(4 * layers))

    def forward(self, visual: Tensor, textual: Tensor, batch: RelationBatch) -> Tensor:
        return self._attend(self.project[0](visual), self.project[1](textual), batch)

    @in_float32  # torch's fused attention does not notice autocast on a CPU
    def _attend(self, visual: Tensor, textual: Tensor, batch: RelationBatch) -> Tensor:
        v, t, padding = batch.pad(visual), batch.pad(textual), batch.is_padding
        for start in range(0, len(self.blocks), 4):
            v_v, v_t, t_t, t_v = list(self.blocks)[start : start + 4]
            v, t = v_v(v, v, padding) + v_t(v, t, padding), t_t(t, t, padding) + t_v(t, v, padding)
        return batch.unpad(v + t)


@CONTEXTS.register("sha")
class SHAContext(Context):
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
        widths = [input_dim + BoxEncoder.output_dim, word_dim]
        self.objects = HybridEncoder(widths, hidden_dim, object_layers, heads, dropout)
        if predicts_labels:
            self.labeller = nn.Linear(hidden_dim, num_classes + 1)
        self.edge_words = ObjectEmbedding(num_classes, word_dim)
        widths = [input_dim + hidden_dim, word_dim]
        self.edges = HybridEncoder(widths, hidden_dim, edge_layers, heads, dropout)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        options = as_keywords(cfg.MODEL.RELATION.CONTEXT.TRANSFORMER)
        return super().from_config(cfg, input_dim) | options

    def forward(self, batch: RelationBatch) -> ContextOutput:
        visual = torch.cat([batch.features, self.inputs.boxes(box_code(batch))], dim=1)
        context = self.objects(visual, self.inputs.expected_words(batch), batch)
        logits, labels = None, batch.given_labels
        if labels is None:
            logits = self.labeller(context)
            labels = batch.decide_labels(logits)
        visual = torch.cat([batch.features, context], dim=1)
        return ContextOutput(self.edges(visual, self.edge_words(labels), batch), labels, logits)
