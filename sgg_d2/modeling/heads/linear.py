"""The baseline classifier."""

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.heads.base import CLASSIFIERS, Classifier
from sgg_d2.modeling.heads.prototypes import PrototypeSpace
from sgg_d2.modeling.layers import xavier_linear


@CLASSIFIERS.register("linear")
class LinearClassifier(Classifier):
    @configurable
    def __init__(self, *, input_dim: int, num_predicates: int, space: PrototypeSpace | None = None):
        """With `space`, it reads PE-Net's projection of the pair, as that paper's baseline does."""
        super().__init__()
        self.project = space.projection(input_dim) if space else nn.Identity()
        self.linear = xavier_linear(2 * input_dim if space else input_dim, num_predicates)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        projected = cfg.MODEL.RELATION.CLASSIFIER.LINEAR.PROJECTED
        space = PrototypeSpace.from_config(cfg) if projected else None
        return super().from_config(cfg, input_dim) | {"space": space}

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.linear(self.project(embeddings))
