"""The relation head: objects in, predicate losses or scene graphs out."""

from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.debias import LOSSES, FrequencyBias, PredicateLoss
from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.features import RegionFeatures
from sgg_d2.modeling.heads import CLASSIFIERS, EMBEDDINGS, CausalEmbedding, Classifier, Embedding
from sgg_d2.modeling.inference import final_objects, rank_relations
from sgg_d2.modeling.pairs import PairSampler, all_pairs
from sgg_d2.modeling.union import distinct_unions
from sgg_d2.structures import SceneGraph


class RelationHead(nn.Module):
    """Wires a context, an embedding, a classifier and a loss together; any of each will do.

    It reads one `Instances` per image, with `boxes` (N, 4) and, as the task provides them,
    `given_labels`, `logits`, `class_boxes` and `target_labels` (see :class:`RelationBatch`).
    """

    @configurable
    def __init__(
        self,
        *,
        regions: RegionFeatures,
        object_classifier: nn.Module | None,
        context: Context,
        embedding: Embedding,
        classifier: Classifier,
        frequency_bias: FrequencyBias | None,
        loss: PredicateLoss,
        sampler: PairSampler,
        on_detections: bool,
        pairs_per_chunk: int,
        late_nms_thresh: float,
        relation_nms: str = "none",
        frequency_loss: bool = False,
        tde: bool = False,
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
        regions = RegionFeatures(cfg, input_shape)
        context = CONTEXTS.build(cfg, regions.output_dim)
        embedding = EMBEDDINGS.build(cfg, context.output_dim, regions.output_dim)
        object_classifier = frequency_bias = None
        if relation.TASK == "sgcls" and not relation.HAS_DETECTOR:
            object_classifier = nn.Linear(regions.output_dim, num_classes + 1)
        if relation.FREQUENCY_BIAS:
            frequency_bias = FrequencyBias(num_classes, relation.NUM_PREDICATES + 1)
        return {
            "regions": regions,
            "object_classifier": object_classifier,
            "context": context,
            "embedding": embedding,
            "classifier": CLASSIFIERS.build(cfg, embedding.output_dim),
            "frequency_bias": frequency_bias,
            "loss": LOSSES.build(cfg),
            "sampler": PairSampler(
                relation.PAIRS_PER_IMAGE, relation.POSITIVE_FRACTION, num_classes, regions.margin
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
        """Return each image's (P, 3) training rows of subject, object and predicate."""
        return [
            self.sampler.on_detections(rows, annotated, found)
            if self.on_detections
            else self.sampler.on_annotations(rows, len(found))
            for found, annotated, rows in zip(objects, targets, relations, strict=True)
        ]

    def losses(
        self, features: dict[str, Tensor], objects: list[Instances], samples: list[Tensor]
    ) -> dict[str, Tensor]:
        """Return the losses on the rows that :meth:`sample_pairs` drew."""
        maps = self.regions.maps(features)
        pairs = _number_globally([rows[:, :2] for rows in samples], [len(x) for x in objects])
        predicates = torch.cat(samples)[:, 2]
        batch = self._collate(maps, objects, related=pairs[predicates > 0])
        context = self.context(batch)
        classes = torch.cat([image.target_labels for image in objects])

        union = self.regions.union(maps, batch, pairs)
        embeddings = self.embedding(self.embedding.prepare(context, batch), pairs, union)
        triplets = torch.column_stack([classes[pairs], predicates])
        logits, losses = self.classifier.forward_train(embeddings, triplets)
        losses["loss_predicate"] = self.loss(self._adjust(logits, context, pairs), predicates)
        if context.logits is not None:
            losses["loss_object"] = cross_entropy(context.logits, classes)
        if self.object_classifier is not None:
            losses["loss_cls"] = cross_entropy(self.object_classifier(batch.features), classes)
        if self.frequency_loss and self.frequency_bias is not None:
            bias = self.frequency_bias(context.labels[pairs])
            losses["loss_frequency"] = cross_entropy(bias, predicates)
        return losses | context.losses

    def forward(self, features: dict[str, Tensor], objects: list[Instances]) -> list[SceneGraph]:
        """Return each image's graph, with every ordered pair ranked."""
        maps = self.regions.maps(features)
        batch = self._collate(maps, objects)
        context = self.context(batch)
        local_pairs = [all_pairs(count, batch.boxes.device) for count in batch.counts]
        pairs = _number_globally(local_pairs, batch.counts)

        # Sorting by union box keeps the pairs that share one in the same chunk.
        order = distinct_unions(batch, pairs)[1].argsort(stable=True)
        prepared = self.embedding.prepare(context, batch)
        imagined = self.embedding.prepare_counterfactual(context, batch) if self.tde else None  # type: ignore[operator]
        chunks = []
        for chunk in pairs[order].split(self.pairs_per_chunk):
            union = self.regions.union(maps, batch, chunk)
            logits = self.classifier(self.embedding(prepared, chunk, union)).float()
            if imagined is None:
                logits = self._adjust(logits, context, chunk)
            else:  # whatever is added to both sides cancels
                logits = logits - self.classifier(self.embedding(imagined, chunk, union))
            chunks.append(self.loss.probabilities(logits))
        probs = torch.cat(chunks)[order.argsort()].split([len(rows) for rows in local_pairs])

        instances = final_objects(batch, context, [image.image_size for image in objects])
        nms = self.relation_nms if batch.class_boxes is None else "none"
        return [
            rank_relations(*image, nms) for image in zip(instances, local_pairs, probs, strict=True)
        ]

    def _collate(
        self, maps: list[Tensor], objects: list[Instances], related: Tensor | None = None
    ) -> RelationBatch:
        fields: dict[str, Any] = {
            name: torch.cat([image.get(name) for image in objects])
            for name in objects[0].get_fields()
        }
        features = self.regions.objects(maps, [image.boxes for image in objects])
        if "given_labels" in fields:
            class_probs = F.one_hot(fields["given_labels"], self.sampler.num_classes + 1).float()
        elif self.object_classifier is not None:
            class_probs = self.object_classifier(features).detach().float().softmax(dim=1)
        else:
            class_probs = fields.pop("logits").softmax(dim=1)
        extents = [x.boxes.new_tensor(x.image_size[::-1]).expand(len(x), 2) for x in objects]
        return RelationBatch(
            counts=[len(image) for image in objects],
            extents=torch.cat(extents),
            features=features,
            class_probs=class_probs,
            related=related,
            late_nms_thresh=self.late_nms_thresh,
            **fields,
        )

    def _adjust(self, logits: Tensor, context: ContextOutput, pairs: Tensor) -> Tensor:
        if self.frequency_bias is None:
            return logits.float()
        return logits.float() + self.frequency_bias(context.labels[pairs])


def _number_globally(pairs: list[Tensor], counts: list[int]) -> Tensor:
    """Concatenate each image's (P, 2) pairs as indices into the whole batch's objects."""
    return torch.cat(
        [rows + start for rows, start in zip(pairs, accumulate([0, *counts[:-1]]), strict=True)]
    )
