"""The baseline classifier."""

from detectron2.config import configurable
from torch import Tensor, nn

from sgg_d2.modeling.heads.base import CLASSIFIERS, Classifier


@CLASSIFIERS.register("linear")
class LinearClassifier(Classifier):
    @configurable
    def __init__(self, *, input_dim: int, num_predicates: int):
        super().__init__()
        self.linear = nn.Linear(input_dim, num_predicates)
        nn.init.xavier_normal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.linear(embeddings)
