"""What every context takes and returns."""

from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.layers import BoxEncoder, ObjectEmbedding
from sgg_d2.modeling.registry import Parts


@dataclass(frozen=True)
class ContextOutput:
    """
    Attributes:
        features: (N, D) what the pair embedding reads.
        labels: (N,) foreground classes.
        logits: (N, C + 1) refined class logits, unless the labels were given.
    """

    features: Tensor
    labels: Tensor
    logits: Tensor | None = None


class Context(nn.Module):
    """Built as `cls(cfg, input_dim)`, the width of the object features."""

    output_dim: int

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        relation = cfg.MODEL.RELATION
        return {
            "input_dim": input_dim,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "word_dim": cfg.MODEL.WORD_VECTORS.DIM,
            "hidden_dim": relation.CONTEXT.HIDDEN_DIM,
            "bn_momentum": relation.CONTEXT.BN_MOMENTUM,
            "predicts_labels": relation.TASK != "predcls",
        }

    def forward(self, batch: RelationBatch) -> ContextOutput:
        raise NotImplementedError


CONTEXTS: Parts[Context] = Parts("CONTEXT")


class ObjectInputs(nn.Module):
    """The papers' x = [h, e, p]: an object's appearance, expected word vector and box code."""

    def __init__(self, input_dim: int, num_classes: int, word_dim: int, bn_momentum: float):
        super().__init__()
        self.words = ObjectEmbedding(num_classes, word_dim)
        self.boxes = BoxEncoder(bn_momentum)
        self.output_dim = input_dim + word_dim + self.boxes.output_dim

    def forward(self, batch: RelationBatch) -> Tensor:
        words = batch.class_probs @ self.words.weight
        return torch.cat([batch.features, words, self.boxes(batch.boxes, batch.extents)], dim=1)
