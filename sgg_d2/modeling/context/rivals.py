"""The ready model's context: objects are known by their names, and pairs compete."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.layers import ResidualBlock, sum_roles
from sgg_d2.modeling.names import NameTable


@CONTEXTS.register("rivals")
class RivalsContext(Context):
    """Each pair sees how it compares with the best that share its subject, or its object.

    Of two people near a shirt, one fits it better, which neither pair can tell alone. Objects keep
    the detector's labels.
    """

    @configurable
    def __init__(
        self, *, input_dim: int, num_classes: int, text_dim: int, hidden_dim: int, dropout: float
    ):
        super().__init__()
        self.output_dim = self.pair_dim = dim = hidden_dim
        self.names = NameTable("objects", num_classes, text_dim)
        self.read = nn.Sequential(nn.Dropout(dropout), nn.Linear(text_dim, dim))
        self.see = nn.Linear(input_dim, dim)
        # As a subject and as an object: what each adds to a pair, and how it gates the union.
        self.roles = nn.Linear(dim, 4 * dim)
        self.union = nn.Identity() if input_dim == dim else nn.Linear(input_dim, dim)
        self.block = ResidualBlock(dim, dropout / 2)
        self.compare = nn.Linear(2 * (dim // 4), dim, bias=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return {
            "input_dim": input_dim,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "text_dim": cfg.MODEL.TEXT_ENCODER.DIM,
            "hidden_dim": cfg.MODEL.RELATION.CONTEXT.HIDDEN_DIM,
            "dropout": cfg.MODEL.RELATION.CONTEXT.DROPOUT,
        }

    def forward(self, batch: RelationBatch) -> ContextOutput:
        labels = batch.given_labels
        if labels is None:
            labels = batch.decide_labels(batch.class_probs.log())
        nodes = nn.functional.gelu(self.read(self.names(labels)) + self.see(batch.features))
        roles, chunks = self.roles(nodes), []
        for pairs, union in batch.unions():
            shift, gate = sum_roles(roles, pairs).chunk(2, dim=1)
            chunks.append(self.block(shift + self.union(union) * (1 + gate)))
        relations = torch.cat(chunks)

        claims = relations[:, : self.compare.in_features // 2].relu().float()
        gaps = [_best_of(claims, ends, batch) - claims for ends in batch.pairs.unbind(dim=1)]
        relations = relations + self.compare(torch.cat(gaps, dim=1))
        return ContextOutput(nodes, labels, pair_features=relations)


def _best_of(claims: Tensor, ends: Tensor, batch: RelationBatch) -> Tensor:
    """Return for each of (P, D) rows the greatest values among those with the same (P,) end."""
    zeros = claims.new_zeros(batch.boxes.shape[0], claims.shape[1])
    best = zeros.scatter_reduce(0, ends[:, None].expand_as(claims), claims, "amax")
    return best.index_select(0, ends)
