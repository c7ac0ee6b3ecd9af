"""No message passing, as in PE-Net."""

from detectron2.config import CfgNode, configurable
from torch import nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import CONTEXTS, Context, ContextOutput, ObjectInputs
from sgg_d2.modeling.layers import BoxEncoder


@CONTEXTS.register("none")
class PlainContext(Context):
    """Label each object on its own, and pass its features on unchanged."""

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
        self.output_dim = input_dim
        if predicts_labels:
            self.inputs = ObjectInputs(input_dim, num_classes, word_dim, BoxEncoder(bn_momentum))
            # PE-Net has no activation between these two.
            self.labeller = nn.Sequential(
                nn.Linear(self.inputs.output_dim, hidden_dim),
                nn.Linear(hidden_dim, num_classes + 1),
            )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        momentum = cfg.MODEL.RELATION.CONTEXT.BN_MOMENTUM
        return super().from_config(cfg, input_dim) | {"bn_momentum": momentum}

    def forward(self, batch: RelationBatch) -> ContextOutput:
        if batch.given_labels is not None:
            return ContextOutput(batch.features, batch.given_labels)
        logits = self.labeller(self.inputs(batch))
        return ContextOutput(batch.features, batch.decide_labels(logits), logits)
