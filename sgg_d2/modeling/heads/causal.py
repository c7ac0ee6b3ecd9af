"""Scene-Graph-Benchmark's causal head (Tang et al., 2020), with sum fusion."""

from dataclasses import replace

import torch
from detectron2.config import configurable
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.geometry import pair_geometry
from sgg_d2.modeling.heads.base import CLASSIFIERS, EMBEDDINGS, Classifier, Embedding
from sgg_d2.modeling.heads.gated import GatedEmbedding
from sgg_d2.modeling.layers import RunningMean


@EMBEDDINGS.register("causal")
class CausalEmbedding(Embedding):
    """[ReLU(FC([subject, object])) ⊙ MLP(geometry), union]: context and vision, kept apart."""

    @configurable
    def __init__(self, *, context_dim: int, hidden_dim: int, union_dim: int):
        super().__init__()
        self.output_dim = 2 * union_dim
        self.pair = GatedEmbedding(
            context_dim=context_dim, hidden_dim=hidden_dim, union_dim=union_dim
        )
        self.geometry = nn.Sequential(
            nn.Linear(32, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, union_dim), nn.ReLU()
        )
        self.mean_geometry = RunningMean(32)

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> tuple:
        return self.pair.prepare(context, batch), batch

    def prepare_counterfactual(self, context: ContextOutput, batch: RelationBatch) -> tuple:
        """Prepare the pairs as if their objects' content and geometry had been the average."""
        assert context.counterfactual is not None
        return self.pair.prepare(replace(context, features=context.counterfactual), batch), None

    def forward(self, prepared: tuple, pairs: Tensor, union: Tensor) -> Tensor:
        objects, batch = prepared
        geometry = self.mean_geometry.mean
        if batch is not None:
            geometry = self.mean_geometry(pair_geometry(batch, pairs))
        gate = self.geometry(geometry)
        # The gate is never negative, so it can pass through the ReLU.
        return torch.cat([self.pair(objects, pairs, gate).relu(), union], dim=1)


@CLASSIFIERS.register("causal")
class CausalClassifier(Classifier):
    """The sum of a linear classifier on each half of the embedding, each also trained alone."""

    @configurable
    def __init__(self, *, input_dim: int, num_predicates: int):
        super().__init__()
        self.context = nn.Linear(input_dim - input_dim // 2, num_predicates)
        self.visual = nn.Linear(input_dim // 2, num_predicates)

    def _branches(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        context, visual = embeddings.chunk(2, dim=1)
        return self.context(context).float(), self.visual(visual).float()

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.add(*self._branches(embeddings))

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        context, visual = self._branches(embeddings)
        return context + visual, {
            "loss_context_branch": cross_entropy(context, triplets[:, 2]),
            "loss_visual_branch": cross_entropy(visual, triplets[:, 2]),
        }
