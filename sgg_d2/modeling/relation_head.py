"""The relation head: objects in, predicate losses or scene graphs out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from sgg_d2.config import uses_layout
from sgg_d2.errors import InputError
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.debias import (
    LOSSES,
    Balance,
    FrequencyBias,
    GroupLearning,
    PredicateLoss,
    SourceOffsets,
)
from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.features import RegionFeatures
from sgg_d2.modeling.gradients import GradientStatistics
from sgg_d2.modeling.heads import CLASSIFIERS, EMBEDDINGS, CausalEmbedding, Classifier, Embedding
from sgg_d2.modeling.inclusive import extent
from sgg_d2.modeling.inference import final_objects, rank_relations
from sgg_d2.modeling.layers import MASKED
from sgg_d2.modeling.layout import LayoutFeatures
from sgg_d2.modeling.pair_filter import PairFilter
from sgg_d2.modeling.pairs import PairSampler, all_pairs
from sgg_d2.modeling.union import distinct_unions
from sgg_d2.structures import SceneGraph

CPU_CHUNK, GPU_CHUNK = 512, 8192  # pairs


class RelationHead(nn.Module):
    """Wires a context, an embedding, a classifier and a loss together; any of each will do.

    It reads one `Instances` per image, with `boxes` (N, 4) and, as the task provides them,
    `given_labels`, `logits`, `class_boxes` and `target_labels` (see :class:`RelationBatch`).
    """

    @configurable
    def __init__(
        self,
        *,
        regions: RegionFeatures | LayoutFeatures,
        object_classifier: nn.Module | None,
        context: Context,
        embedding: Embedding,
        classifier: Classifier,
        frequency_bias: FrequencyBias | None,
        loss: PredicateLoss,
        balance: Balance,
        sampler: PairSampler,
        on_detections: bool,
        pairs_per_chunk: int,
        late_nms_thresh: float,
        relation_nms: str = "none",
        frequency_loss: bool = False,
        tde: bool = False,
        groups: GroupLearning | None = None,
        gradients: GradientStatistics | None = None,
        source_offsets: SourceOffsets | None = None,
        pair_filter: PairFilter | None = None,
        prior_bias: bool = False,
    ):
        """
        Args:
            object_classifier: learns the logits that there is no detector to give.
            on_detections: whether training is on detected objects, instead of annotated ones.
        """
        super().__init__()
        self.regions = regions
        self.object_classifier = object_classifier
        self.context = context
        self.embedding = embedding
        self.classifier = classifier
        self.frequency_bias = frequency_bias
        self.loss = loss
        self.sampler = sampler
        self.on_detections = on_detections
        self.pairs_per_chunk = pairs_per_chunk
        self.late_nms_thresh = late_nms_thresh
        self.relation_nms = relation_nms
        self.frequency_loss = frequency_loss
        self.tde = tde
        self.groups = groups
        self.gradients = gradients
        self.source_offsets = source_offsets
        self.balance = balance
        self.pair_filter = pair_filter
        self.prior_bias = prior_bias
        self.predicates: Tensor | None = None  # if set, the only ones that graphs have, in order
        if tde and not (
            isinstance(embedding, CausalEmbedding) and hasattr(context, "mean_content")
        ):
            raise InputError(
                "TDE needs the causal embedding, on the motifs or vctree context, since only those "
                "keep running means. Use them, or turn MODEL.RELATION.TDE off."
            )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        relation, num_classes = cfg.MODEL.RELATION, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        regions = (LayoutFeatures if uses_layout(cfg) else RegionFeatures)(cfg, input_shape)
        context = CONTEXTS.build(cfg, regions.output_dim)
        embedding = EMBEDDINGS.build(
            cfg, context.output_dim, context.pair_dim or regions.output_dim
        )
        num_predicates, flags = relation.NUM_PREDICATES + 1, relation.SOURCE_OFFSETS
        object_classifier = frequency_bias = groups = gradients = pair_filter = None
        if relation.TASK == "sgcls" and not relation.HAS_DETECTOR:
            object_classifier = nn.Linear(regions.output_dim, num_classes + 1)
        if relation.FREQUENCY_BIAS:
            frequency_bias = FrequencyBias(num_classes, num_predicates)
        classifier = CLASSIFIERS.build(cfg, embedding.output_dim)
        if (gcl := relation.GCL).ENABLED:
            groups = GroupLearning(
                classifier, frequency_bias, num_predicates, gcl.GROUPS, gcl.DISTILLATION
            )
        if relation.GRADIENT_STATISTICS:
            gradients = GradientStatistics(classifier, num_predicates)
        if relation.PAIR_FILTER.ENABLED:
            pair_filter = PairFilter(regions.output_dim, num_classes, relation.PAIR_FILTER.KEEP)
        loss = LOSSES.build(cfg)
        return {
            "regions": regions,
            "object_classifier": object_classifier,
            "context": context,
            "embedding": embedding,
            "classifier": classifier,
            "frequency_bias": frequency_bias,
            "loss": loss,
            "balance": Balance(relation.PREDICATE_COUNTS, relation.BALANCE),
            "prior_bias": relation.PRIOR_BIAS,
            "pair_filter": pair_filter,
            "groups": groups,
            "gradients": gradients,
            "source_offsets": SourceOffsets(flags, num_predicates) if flags else None,
            "sampler": PairSampler(
                relation.PAIRS_PER_IMAGE,
                relation.POSITIVE_FRACTION,
                num_classes,
                regions.margin,
                relation.BACKGROUND_KEEP,
                relation.FOREGROUND_REPEAT,
                num_predicates * loss.takes_all,
            ),
            "on_detections": relation.TASK == "sgdet",
            "pairs_per_chunk": relation.PAIRS_PER_CHUNK,
            "late_nms_thresh": relation.LATE_NMS_THRESH,
            "relation_nms": relation.RELATION_NMS,
            "frequency_loss": relation.FREQUENCY_LOSS,
            "tde": relation.TDE,
        }

    def sample_pairs(
        self, objects: list[Instances], targets: list[Instances], relations: list[Tensor]
    ) -> list[Tensor]:
        """Return each image's (P, 3) training rows of subject, object and predicate.

        All but `objects` are on the CPU, where sampling's many small steps keep no GPU waiting.
        """
        return [
            self.sampler.on_detections(rows, annotated, found.to("cpu"))
            if self.on_detections
            else self.sampler.on_annotations(rows, len(found))
            for found, annotated, rows in zip(objects, targets, relations, strict=True)
        ]

    def losses(
        self,
        features: dict[str, Tensor],
        objects: list[Instances],
        samples: list[Tensor],
        sources: list[int] | None = None,
    ) -> dict[str, Tensor]:
        """Return the losses on the rows that :meth:`sample_pairs` drew.

        `sources` are the images' places in `DATASETS.TRAIN`.
        """
        pairs = torch.cat(_number_globally([x[:, :2] for x in samples], list(map(len, objects))))
        labels = torch.cat(samples)[:, 2:]  # the drawn predicate, and perhaps flags of all
        pairs, labels, related = (
            rows.to(objects[0].boxes.device) for rows in (pairs, labels, pairs[labels[:, 0] > 0])
        )
        batch = self._collate(features, objects)
        batch = replace(batch, pairs=pairs, pairs_per_chunk=max(len(pairs), 1), related=related)
        context = self.context(batch)
        classes = torch.cat([image.target_labels for image in objects])

        ((_, union),) = self._unions(batch, context)
        embeddings = self.embedding(self.embedding.prepare(context, batch), pairs, union)
        triplets = torch.column_stack([classes[pairs], labels[:, 0]])
        offsets = None
        if self.source_offsets is not None and sources is not None:
            offsets = self.source_offsets(pairs.new_tensor(sources)[batch.image_index[pairs[:, 0]]])
        targets = labels[:, 1:] if self.loss.takes_all else labels[:, 0]
        logits, losses = self._predicate_losses(
            embeddings, triplets, targets, context.labels[pairs], offsets
        )
        if self.pair_filter is not None and logits is not None:
            probs = self.balance(self.loss.probabilities(logits.detach()))
            losses["loss_filter"] = self.pair_filter.loss(batch, probs)
        if context.logits is not None:
            losses["loss_object"] = cross_entropy(context.logits, classes)
        if self.object_classifier is not None:
            losses["loss_cls"] = cross_entropy(self.object_classifier(batch.features), classes)
        return losses | context.losses

    def _predicate_losses(
        self,
        embeddings: Tensor,
        triplets: Tensor,
        targets: Tensor,
        classes: Tensor,
        offsets: Tensor | None,
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """`classes` are the (P, 2) labels that the context chose, and `triplets` the true ones."""
        logits, losses = self.classifier.forward_train(embeddings, triplets)
        labels = triplets[:, 2]
        if logits is not None:
            logits = self._adjust(logits if offsets is None else logits + offsets, classes)
            if self.groups is None:
                losses["loss_predicate"] = self.loss(logits, targets)
            else:
                losses |= self.groups(logits, embeddings, triplets, classes, self.loss)
            if self.gradients is not None:
                probs = self.loss.probabilities(logits)
                self.gradients.add_base(losses["loss_predicate"], logits, probs, labels)
        if self.gradients is not None:
            self.gradients.add_informative(self.classifier, embeddings, triplets)
        if self.frequency_loss and self.frequency_bias is not None:
            losses["loss_frequency"] = cross_entropy(self.frequency_bias(classes), labels)
        return logits, losses

    def forward(self, features: dict[str, Tensor], objects: list[Instances]) -> list[SceneGraph]:
        """Return each image's graph, with its pairs ranked."""
        batch, context = self.perceive(features, objects)
        return self.rank(batch, context, self.score(batch, context))

    def score(self, batch: RelationBatch, context: ContextOutput) -> Tensor:
        """Return the classifier's (P, R) logits for `batch.pairs`."""
        prepared = self.embedding.prepare(context, batch)
        imagined = self.embedding.prepare_counterfactual(context, batch) if self.tde else None  # type: ignore[operator]
        chunks = []
        for pairs, union in self._unions(batch, context):
            classes = context.labels[pairs]
            logits = self.classifier.score(self.embedding(prepared, pairs, union), classes).float()
            if imagined is not None:
                logits = logits - self.classifier.score(
                    self.embedding(imagined, pairs, union), classes
                )
            chunks.append(logits)
        return torch.cat(chunks)

    def perceive(
        self, features: dict[str, Tensor], objects: list[Instances]
    ) -> tuple[RelationBatch, ContextOutput]:
        """Return the batch with every ordered pair, or those that the filter keeps; and context."""
        batch = self._collate(features, objects)
        within = [all_pairs(count, batch.boxes.device) for count in batch.counts]
        images = _number_globally(within, batch.counts)
        if self.pair_filter is not None and self.pair_filter.keep:
            images = self.pair_filter.select(batch, images)
        pairs = torch.cat(images)
        if isinstance(self.regions, RegionFeatures):  # so that a chunk holds those of one union box
            pairs = pairs[distinct_unions(batch, pairs)[1].argsort(stable=True)]
        batch = replace(batch, pairs=pairs, pair_counts=[own.shape[0] for own in images])
        return batch, self.context(batch)

    def embed(self, batch: RelationBatch, context: ContextOutput) -> Tensor:
        """Return the (P, D) embeddings of `batch.pairs`."""
        prepared = self.embedding.prepare(context, batch)
        return torch.cat([self.embedding(prepared, *x) for x in self._unions(batch, context)])

    def rank(
        self, batch: RelationBatch, context: ContextOutput, logits: Tensor
    ) -> list[SceneGraph]:
        """Turn the classifier's (P, R) logits for all of `batch.pairs` into graphs."""
        if not self.tde:  # in a difference, the frequency bias cancels
            logits = self._adjust(logits, context.labels[batch.pairs])
        order = (batch.pairs[:, 0] * batch.boxes.shape[0] + batch.pairs[:, 1]).argsort()
        pairs = batch.slots[batch.pairs[order]].split(batch.pair_counts)
        probs = self._probabilities(logits[order]).split(batch.pair_counts)
        nms = self.relation_nms if batch.class_boxes is None else "none"
        images = zip(final_objects(batch, context), pairs, probs, strict=True)
        return [rank_relations(*image, nms) for image in images]

    def _probabilities(self, logits: Tensor) -> Tensor:
        if self.predicates is not None:
            offsets = logits.new_full(logits.shape[1:], MASKED)
            logits = logits + offsets.index_fill(0, self.predicates, 0)
        probs = self.balance(self.loss.probabilities(logits))
        return probs if self.predicates is None else probs[:, self.predicates]

    def _unions(
        self, batch: RelationBatch, context: ContextOutput
    ) -> Iterable[tuple[Tensor, Tensor]]:
        if context.pair_features is None:
            return batch.unions()
        return zip(
            batch.in_chunks(batch.pairs), batch.in_chunks(context.pair_features), strict=True
        )

    def _collate(self, features: dict[str, Tensor], objects: list[Instances]) -> RelationBatch:
        maps = self.regions.maps(features)
        fields: dict[str, Any] = {
            name: torch.cat([image.get(name) for image in objects])
            for name in objects[0].get_fields()
        }
        pooled = self.regions.objects(maps, objects)
        if "given_labels" in fields:
            classes = torch.arange(self.sampler.num_classes + 1, device=pooled.device)
            # Not one_hot, whose ONNX form crashes onnxruntime when there is no object.
            class_probs = (fields["given_labels"][:, None] == classes).float()
        elif self.object_classifier is not None:
            class_probs = self.object_classifier(pooled).detach().float().softmax(dim=1)
        else:
            class_probs = fields.pop("logits").softmax(dim=1)
        extents = [extent(x.image_size)[:2].to(x.boxes).expand_as(x.boxes[:, :2]) for x in objects]
        return RelationBatch(
            counts=[image.boxes.shape[0] for image in objects],
            extents=torch.cat(extents),
            features=pooled,
            class_probs=class_probs,
            image_sizes=[image.image_size for image in objects],
            pool_unions=partial(self.regions.unions, maps),
            pairs_per_chunk=self.pairs_per_chunk or (CPU_CHUNK if pooled.is_cpu else GPU_CHUNK),
            late_nms_thresh=self.late_nms_thresh,
            **fields,
        )

    def _adjust(self, logits: Tensor, classes: Tensor) -> Tensor:
        logits = logits.float()
        if self.prior_bias:
            logits = logits + self.balance.log_prior()
        return logits if self.frequency_bias is None else logits + self.frequency_bias(classes)


def _number_globally(pairs: list[Tensor], counts: list[int]) -> list[Tensor]:
    """Turn each image's (P, 2) pairs into indices into the whole batch's objects."""
    return [rows + start for rows, start in zip(pairs, accumulate([0, *counts[:-1]]), strict=True)]
