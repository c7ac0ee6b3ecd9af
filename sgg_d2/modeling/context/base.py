"""What every context takes and returns."""

from dataclasses import dataclass, field

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.geometry import box_code
from sgg_d2.modeling.layers import BoxEncoder, ObjectEmbedding
from sgg_d2.registry import Parts


@dataclass(frozen=True)
class ContextOutput:
    """
    Attributes:
        features: (N, D) what the pair embedding reads.
        labels: (N,) foreground classes.
        logits: (N, C + 1) refined class logits, unless the labels were given.
        final_labels: (N,) the classes to report, if not `labels`.
        counterfactual: (N, D) `features`, had each object's content been the average; for TDE.
        pair_features: (P, D) for `batch.pairs`, to take the place of their union features.
        losses: any of the context's own, in training.
    """

    features: Tensor
    labels: Tensor
    logits: Tensor | None = None
    final_labels: Tensor | None = None
    counterfactual: Tensor | None = None
    losses: dict[str, Tensor] = field(default_factory=dict)
    pair_features: Tensor | None = None


class Context(nn.Module):
    """Built as `cls(cfg, input_dim)`, the width of the object features."""

    output_dim: int
    pair_dim: int | None = None  # the width of `pair_features`, if it returns any

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        relation = cfg.MODEL.RELATION
        return {
            "input_dim": input_dim,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "word_dim": cfg.MODEL.WORD_VECTORS.DIM,
            "hidden_dim": relation.CONTEXT.HIDDEN_DIM,
            "predicts_labels": relation.TASK != "predcls",
        }

    def forward(self, batch: RelationBatch) -> ContextOutput:
        raise NotImplementedError


CONTEXTS: Parts[Context] = Parts("CONTEXT")


def recurrent_options(cfg: CfgNode) -> dict:
    """Return the settings that Motifs and VCTree share."""
    relation = cfg.MODEL.RELATION
    return {
        "bn_momentum": relation.CONTEXT.BN_MOMENTUM,
        "dropout": relation.CONTEXT.DROPOUT,
        "counterfactual": relation.EMBEDDING.NAME == "causal",
    }


class ObjectInputs(nn.Module):
    """The papers' x = [h, e, p]: an object's appearance, expected word vector and box code."""

    def __init__(self, input_dim: int, num_classes: int, word_dim: int, boxes: BoxEncoder):
        super().__init__()
        self.words = ObjectEmbedding(num_classes, word_dim)
        self.boxes = boxes
        self.output_dim = input_dim + word_dim + self.boxes.output_dim

    def expected_words(self, batch: RelationBatch) -> Tensor:
        return batch.class_probs @ self.words.weight

    def forward(self, batch: RelationBatch) -> Tensor:
        return torch.cat(
            [batch.features, self.expected_words(batch), self.boxes(box_code(batch))], 1
        )
