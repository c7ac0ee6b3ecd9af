"""VCTree (Tang et al., 2019): LSTMs along a tree that is built anew for each image."""

from itertools import accumulate

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes
from detectron2.structures.boxes import pairwise_intersection
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_area, box_iou

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import (
    CONTEXTS,
    Context,
    ContextOutput,
    ObjectInputs,
    recurrent_options,
)
from sgg_d2.modeling.context.trees import BiTreeLSTM, Forest, TreeLSTM
from sgg_d2.modeling.debias.frequency import log_frequencies
from sgg_d2.modeling.geometry import box_code
from sgg_d2.modeling.inclusive import grow
from sgg_d2.modeling.layers import BatchNorm, BoxEncoder, ObjectEmbedding, RunningMean
from sgg_d2.modeling.priors import Priors
from sgg_d2.precision import in_float32


def overlap_code(boxes: Tensor) -> Tensor:
    """Return (n, 6) figures on how much each of an image's boxes overlaps them all."""
    grown, unit = grow(boxes, 1), 1024**2
    shared = pairwise_intersection(Boxes(grown), Boxes(grown))
    count, area, iou = (
        (shared > 0).sum(dim=1),
        shared.sum(dim=1) / unit,
        box_iou(grown, grown).sum(1),
    )
    return torch.stack([count, area, iou, area / count, iou / count, box_area(boxes) / unit], dim=1)


class PairScorer(nn.Module):
    """Scores how likely two objects are to be related, from their classes, looks and boxes."""

    def __init__(self, input_dim: int, num_classes: int, word_dim: int, dim: int):
        super().__init__()
        self.features, self.words = nn.Linear(input_dim, 128), nn.Linear(word_dim, 128)
        self.boxes, self.overlaps = (
            nn.Sequential(nn.Linear(width, 128), BatchNorm(128), nn.ReLU()) for width in (9, 6)
        )
        self.join = nn.Linear(4 * 128, dim)
        self.subjects, self.objects = nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.gate = nn.Linear(3 * dim + 1, 1)
        self.prior = nn.Parameter(torch.zeros(num_classes + 1, num_classes + 1))

    def initialize(self, priors: Priors) -> None:
        counts = F.pad(torch.from_numpy(priors.statistics.pair_counts()), (0, 0, 0, 1, 0, 1))
        counts[..., 0].clamp_(min=1)  # the background class has only its smoothing count
        summed = log_frequencies(counts).sum(dim=2)
        self.prior.copy_(summed + summed.T)

    @in_float32
    def forward(self, features: Tensor, words: Tensor, batch: RelationBatch) -> list[Tensor]:
        """Return each image's (n, n) logits."""
        overlaps = torch.cat([overlap_code(boxes) for boxes in batch.boxes.split(batch.counts)])
        parts = [
            self.features(features),
            self.words(words),
            self.boxes(box_code(batch)),
            self.overlaps(overlaps),
        ]
        joined = self.join(torch.cat(parts, dim=1)).relu()
        # The gate is linear in [s ⊙ o, s, o, prior], so no (n, n, D) tensor is needed.
        on_product, on_subject, on_object, on_prior = self.gate.weight[0].split(joined.shape[1])
        columns = self.subjects(joined).relu(), self.objects(joined).relu(), batch.class_probs
        logits = []
        for subjects, objects, probs in zip(*(c.split(batch.counts) for c in columns), strict=True):
            prior = probs @ self.prior @ probs.T
            gate = (objects * on_product + on_subject) @ subjects.T + (objects @ on_object)[:, None]
            logits.append(prior * (gate + on_prior * prior + self.gate.bias).sigmoid())
        return logits


class TreeDecoder(nn.Module):
    """Labels the objects from the root down, each reading its parent's label."""

    def __init__(self, input_dim: int, num_classes: int, word_dim: int, dim: int, dropout: float):
        super().__init__()
        self.num_classes, self.dropout = num_classes, dropout
        self.words = ObjectEmbedding(num_classes, word_dim)  # the background's row is for roots
        self.lstm = TreeLSTM(input_dim + word_dim, dim, bottom_up=False)
        self.classify = nn.Linear(dim, num_classes + 1)

    def forward(self, inputs: Tensor, forest: Forest, batch: RelationBatch) -> Tensor:
        def parent_words(nodes: Tensor, states: Tensor) -> Tensor:
            parents = forest.parents[nodes]
            logits = self.classify(states[parents])[:, :-1].float()
            if self.training:  # Gumbel noise makes the argmax a draw from the prediction
                logits = logits - torch.empty_like(logits).exponential_().log()
            return self.words(
                torch.where(parents < len(inputs), logits.argmax(1), self.num_classes)
            )

        masks = F.dropout(
            inputs.new_ones(len(batch.counts), self.lstm.dim), self.dropout, self.training
        )
        return self.classify(self.lstm(inputs, forest, parent_words, masks[batch.image_index]))


@CONTEXTS.register("vctree")
class VCTreeContext(Context):
    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_classes: int,
        word_dim: int,
        hidden_dim: int,
        predicts_labels: bool,
        bn_momentum: float,
        dropout: float,
        counterfactual: bool = False,
    ):
        super().__init__()
        self.output_dim = hidden_dim
        self.inputs = ObjectInputs(input_dim, num_classes, word_dim, BoxEncoder(bn_momentum))
        self.scorer = PairScorer(input_dim, num_classes, word_dim, hidden_dim)
        self.object_lstm = BiTreeLSTM(self.inputs.output_dim, hidden_dim)
        if predicts_labels:
            decoder_dim = self.inputs.output_dim + hidden_dim
            self.decoder = TreeDecoder(decoder_dim, num_classes, word_dim, hidden_dim, dropout)
        self.edge_words = ObjectEmbedding(num_classes, word_dim)
        self.edge_lstm = BiTreeLSTM(word_dim + input_dim + hidden_dim, hidden_dim)
        self.mean_content = RunningMean(word_dim + input_dim) if counterfactual else None

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return super().from_config(cfg, input_dim) | recurrent_options(cfg)

    def forward(self, batch: RelationBatch) -> ContextOutput:
        scores = self.scorer(
            batch.features.detach(), self.inputs.expected_words(batch).detach(), batch
        )
        forest = Forest.spanning([image.sigmoid() for image in scores])
        inputs = self.inputs(batch)
        context = self.object_lstm(inputs, forest)
        logits, labels, final_labels = None, batch.given_labels, None
        if labels is None:
            logits = self.decoder(torch.cat([inputs, context], dim=1), forest, batch)
            labels, final_labels = logits[:, :-1].argmax(dim=1), batch.decide_labels(logits)

        def edges(content: Tensor) -> Tensor:
            return self.edge_lstm(torch.cat([content, context], dim=1), forest)

        content = torch.cat([self.edge_words(labels), batch.features], dim=1)
        return ContextOutput(
            edges(content),
            labels,
            logits,
            final_labels=final_labels,
            counterfactual=self.mean_content.imagine(content, edges) if self.mean_content else None,
            losses={}
            if batch.related is None
            else {"loss_tree": _tree_loss(scores, batch.related)},
        )


def _tree_loss(scores: list[Tensor], related: Tensor) -> Tensor:
    """Teach the scores which of the (F, 2) pairs are related, in either direction."""
    ends = list(accumulate(map(len, scores)))
    targets = scores[0].new_zeros(ends[-1], ends[-1])
    targets[related[:, 0], related[:, 1]] = targets[related[:, 1], related[:, 0]] = 1
    total = scores[0].new_zeros(())
    for logits, end in zip(scores, ends, strict=True):
        own = slice(end - len(logits), end)
        loss = F.binary_cross_entropy_with_logits(logits, targets[own, own], reduction="sum")
        total = total + loss / max(logits.numel(), 1)
    return total / len(scores)
