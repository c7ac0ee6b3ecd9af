"""The predicate classifiers and losses, put to classifying images and detected boxes."""

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.debias import LOSSES
from sgg_d2.modeling.heads import CLASSIFIERS
from sgg_d2.modeling.layers import MASKED


class ClassHead(nn.Module):
    """`MODEL.RELATION`'s classifier and loss, over the C object classes and a background first.

    Initialise it with `Priors.over_objects`.
    """

    def __init__(self, cfg: CfgNode, input_dim: int, *, has_background: bool):
        super().__init__()
        cfg = cfg.clone()
        cfg.defrost()
        relation = cfg.MODEL.RELATION
        relation.NUM_PREDICATES = cfg.MODEL.ROI_HEADS.NUM_CLASSES
        relation.FREQUENCY_BIAS = relation.CLASSIFIER.HP.TEXT_LOSS = False  # both are of triplets
        self.classifier, self.loss = CLASSIFIERS.build(cfg, input_dim), LOSSES.build(cfg)
        self.has_background = has_background

    def _mask(self, logits: Tensor) -> Tensor:
        logits = logits.float()
        return logits if self.has_background else F.pad(logits[:, 1:], (1, 0), value=MASKED)

    def forward(self, features: Tensor) -> Tensor:
        """Return (B, C + 1) probabilities."""
        return self.loss.probabilities(self._mask(self.classifier(features)))

    def losses(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Return the losses for (B,) labels, numbered from 1."""
        logits, losses = self.classifier.forward_train(features, F.pad(labels[:, None], (2, 0)))
        if logits is not None:
            losses["loss_cls"] = self.loss(self._mask(logits), labels)
        return losses


class LongTailOutputLayers(FastRCNNOutputLayers):
    """detectron2's box predictor, with a :class:`ClassHead` for its classifier."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, head: ClassHead, **kwargs: object):
        super().__init__(input_shape, **kwargs)
        self.cls_score = nn.Identity()  # so `forward` returns features where the scores were
        self.head = head

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict:
        head = ClassHead(cfg, input_shape.channels, has_background=True)
        return super().from_config(cfg, input_shape) | {"head": head}

    def losses(self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]) -> dict:
        features, deltas = predictions
        labels = (torch.cat([x.gt_classes for x in proposals]) + 1) % (self.num_classes + 1)
        unused_scores = deltas.new_zeros(len(deltas), self.num_classes + 1)
        regression = super().losses((unused_scores, deltas), proposals)["loss_box_reg"]
        return self.head.losses(features, labels) | {"loss_box_reg": regression}

    def predict_probs(self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]) -> list:
        return self.head(predictions[0]).roll(-1, dims=1).split([len(x) for x in proposals])
