"""HFC: HP's hierarchy with a linear layer in the place of each set of prompts."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.heads.base import CLASSIFIERS, Classifier
from sgg_d2.modeling.heads.hierarchy import HierarchicalClassifier, Hierarchy
from sgg_d2.modeling.heads.linear import LinearClassifier
from sgg_d2.modeling.layers import MASKED, xavier_linear


@CLASSIFIERS.register("hfc")
class HierarchicalLinear(HierarchicalClassifier):
    @configurable
    def __init__(self, *, input_dim: int, num_predicates: int, hierarchy: Hierarchy):
        super().__init__()
        self.hierarchy = hierarchy
        self.shape = {"input_dim": input_dim, "num_predicates": num_predicates}
        self.layers = nn.ModuleList(
            xavier_linear(input_dim, num_predicates) for _ in hierarchy.levels
        )
        # A level votes on every class, so those that it never trains must get zero, not noise.
        for row, _ in hierarchy.informative:
            nn.init.zeros_(self.layers[row].get_parameter("weight"))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return super().from_config(cfg, input_dim) | {"hierarchy": Hierarchy(cfg)}

    def branches(self, embeddings: Tensor, classes: Tensor | None) -> Tensor:
        return torch.stack([layer(embeddings) for layer in self.layers]).float()

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        hierarchy, labels, losses = self.hierarchy, triplets[:, 2], {}
        branches = self.branches(embeddings, None)
        for row, level in hierarchy.informative:
            scope = hierarchy.scopes[row]
            logits, chosen = branches[row].masked_fill(~scope, MASKED), scope[labels]
            loss = cross_entropy(logits[chosen], labels[chosen])
            losses[f"loss_{level}"] = hierarchy.omega * loss
        return branches[0] if hierarchy.has_base else None, losses

    def expert(self) -> Classifier:
        return LinearClassifier(**self.shape)
