"""GPS-Net's direction-aware message passing (Lin et al., 2020), as PySGG builds it."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput, ObjectInputs
from sgg_d2.modeling.geometry import pair_geometry
from sgg_d2.modeling.layers import MASKED, BoxEncoder, ObjectEmbedding, dense, join_roles

ROUNDS = 2


def pair_attention(scores: Tensor, batch: RelationBatch) -> Tensor:
    """Return (images, L, L): each subject's softmax of (P,) scores over its `batch.pairs`."""
    size = batch.is_padding.shape[1]
    subjects, objects = batch.pairs.T
    cells = (batch.image_index[subjects] * size + batch.slots[subjects]) * size
    table = scores.new_full((len(batch.counts) * size * size,), MASKED)
    # A pair that is listed twice counts once.
    table = table.scatter_reduce(0, cells + batch.slots[objects], scores, "amax")
    table = table.view(-1, size, size)
    return table.softmax(dim=2) * (table > MASKED)


@CONTEXTS.register("gpsnet")
class GPSNetContext(Context):
    """Objects keep the detector's labels, and exchange messages along the pairs to be scored."""

    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_classes: int,
        word_dim: int,
        hidden_dim: int,
        bn_momentum: float,
        predicts_labels: bool,
    ):
        super().__init__()
        dim = hidden_dim
        self.output_dim = self.pair_dim = wide = 4 * dim
        self.inputs = ObjectInputs(input_dim, num_classes, word_dim, BoxEncoder(bn_momentum))
        self.reduce_inputs = nn.Linear(self.inputs.output_dim, dim)
        self.label_words = ObjectEmbedding(num_classes, word_dim)
        self.nodes = dense(word_dim + input_dim + dim, wide)

        self.roles = nn.Linear(word_dim + input_dim + dim, 2 * dim)
        self.geometry = nn.Sequential(dense(32, dim), dense(dim, 2 * dim))
        self.join = dense(2 * dim, wide)
        self.reduce_union = nn.Linear(input_dim, wide)

        self.subjects, self.objects, self.edges = (dense(wide, dim) for _ in range(3))
        self.attend = dense(dim, 32)
        self.values = nn.Linear(wide, 2 * dim)
        self.message = nn.Sequential(
            nn.Linear(4 * dim, dim), nn.LayerNorm(dim), nn.ReLU(), dense(dim, dim)
        )
        self.carry = nn.ModuleList(dense(wide, dim) for _ in range(ROUNDS))
        self.update = dense(dim, wide)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        momentum = cfg.MODEL.RELATION.CONTEXT.BN_MOMENTUM
        return super().from_config(cfg, input_dim) | {"bn_momentum": momentum}

    def forward(self, batch: RelationBatch) -> ContextOutput:
        labels = batch.given_labels
        if labels is None:
            labels = batch.decide_labels(batch.class_probs.log())
        parts = [self.label_words(labels), batch.features, self.reduce_inputs(self.inputs(batch))]
        content = torch.cat(parts, dim=1)
        roles, chunks = self.roles(content), []
        for pairs, union in batch.unions():
            gated = join_roles(roles, pairs) * self.geometry(pair_geometry(batch, pairs))
            chunks.append(self.reduce_union(union) + self.join(gated))
        relations = torch.cat(chunks)

        nodes, edges = self.nodes(content), self.edges(relations)
        for carry in self.carry:
            nodes = self.update(self._messages(nodes, edges, batch) + carry(nodes))
        return ContextOutput(nodes, labels, pair_features=relations)

    def _messages(self, nodes: Tensor, edges: Tensor, batch: RelationBatch) -> Tensor:
        subjects, objects = batch.pairs.T
        joint = self.subjects(nodes)[subjects] * self.objects(nodes)[objects] * edges
        attention = pair_attention(self.attend(joint).float().mean(dim=1), batch)
        values = batch.pad(self.values(nodes))
        both_ways = torch.cat([attention @ values, attention.transpose(1, 2) @ values], dim=2)
        has_pairs = batch.unpad((attention > 0).any(dim=2, keepdim=True))
        return self.message(batch.unpad(both_ways)) * has_pairs
