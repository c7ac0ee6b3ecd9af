"""From the relation head's outputs to ranked graphs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.modeling.inclusive import extent
from sgg_d2.modeling.nms import relation_nms
from sgg_d2.structures import SceneGraph


def final_objects(batch: RelationBatch, context: ContextOutput) -> list[Instances]:
    """Give each object its label's probability and, if it was detected, its label's box."""
    labels = context.labels if context.final_labels is None else context.final_labels
    rows = torch.arange(labels.shape[0], device=labels.device)
    probs = batch.class_probs if context.logits is None else context.logits.float().softmax(dim=1)
    boxes = batch.boxes if batch.class_boxes is None else batch.class_boxes[rows, labels]
    scores = probs[rows, labels] if batch.given_scores is None else batch.given_scores
    columns = (column.split(batch.counts) for column in (boxes, labels, scores))
    return [
        Instances(size, pred_boxes=Boxes(corners), pred_classes=classes, scores=scores)
        for size, corners, classes, scores in zip(batch.image_sizes, *columns, strict=True)
    ]


def rank_relations(instances: Instances, pairs: Tensor, probs: Tensor, nms: str) -> SceneGraph:
    """Rank pairs by subject score × object score × their predicate's probability."""
    if nms == "none":
        choices = probs[:, 1:].argmax(dim=1)
    else:
        choices = relation_nms(
            probs[:, 1:], pairs, instances.pred_boxes.tensor, instances.pred_classes
        )
    predicates = choices + 1
    ends = pairs[:, [0, 0]] if nms == "released" else pairs
    scores = probs.gather(1, predicates[:, None])[:, 0] * instances.scores[ends].prod(dim=1)
    graph = SceneGraph(instances, pairs, predicates, scores, probs, relation_nms=nms)
    return graph.select_relations(scores.argsort(descending=True, stable=True))


def resize_boxes(boxes: Tensor, old_size: Sequence[int], new_size: Sequence[int]) -> Tensor:
    """Scale corners from one height and width to another, and clip them to it."""
    limits = extent(new_size)
    scale = (limits.double() / extent(old_size).double()).to(boxes)
    return (boxes * scale).clamp(min=0).minimum(limits.to(boxes))


def rescale(graph: SceneGraph, height: int, width: int, given_boxes: Tensor | None) -> SceneGraph:
    """Move a graph to the original image's pixels. No object is dropped, so its pairs hold."""
    fields = {k: v for k, v in graph.instances.get_fields().items() if k != "given_boxes"}
    instances = Instances((height, width), **fields)
    if given_boxes is None:
        boxes = resize_boxes(
            instances.pred_boxes.tensor, graph.instances.image_size, (height, width)
        )
        instances.pred_boxes = Boxes(boxes)
    else:
        instances.pred_boxes = Boxes(given_boxes.to(graph.pairs.device, torch.float32))
        instances.given_boxes = given_boxes.to(graph.pairs.device)
    return replace(graph, instances=instances)
