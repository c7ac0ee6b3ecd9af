"""ROI heads: detectron2's box head, made to keep what the relation head needs, and that head."""

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, batched_nms
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import box_iou

from sgg_d2.modeling.inclusive import clip, grow, pool_inclusive
from sgg_d2.modeling.long_tail import LongTailOutputLayers
from sgg_d2.modeling.pairs import MATCH_IOU
from sgg_d2.modeling.pooling import pool_by_gathering
from sgg_d2.modeling.relation_head import RelationHead


def uses_box_head(cfg: CfgNode) -> bool:
    relation = cfg.MODEL.RELATION
    return not cfg.MODEL.RELATION_ON or (relation.TASK != "predcls" and relation.HAS_DETECTOR)


@ROI_HEADS_REGISTRY.register()
class SceneGraphROIHeads(StandardROIHeads):
    """`forward` is the stock detector's. Parts that the task never runs are not built.

    Proposals are in detectron2's convention. Other boxes are `margin` smaller (see `inclusive`).
    """

    @configurable
    def __init__(self, *, relation_head: RelationHead | None, margin: int = 0, **kwargs: object):
        super().__init__(**kwargs)
        self.relation_head = relation_head
        self.margin = margin
        if margin and self.box_pooler is not None:
            pool_inclusive(self.box_pooler)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        relation_head = RelationHead(cfg, input_shape) if cfg.MODEL.RELATION_ON else None
        return super().from_config(cfg, input_shape) | {
            "relation_head": relation_head,
            "margin": int(cfg.MODEL.INCLUSIVE_BOXES),
        }

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        if not uses_box_head(cfg):
            return dict.fromkeys(["box_in_features", "box_pooler", "box_head", "box_predictor"])
        parts = super()._init_box_head(cfg, input_shape)
        parts["box_pooler"] = pool_by_gathering(parts["box_pooler"])
        if cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL:
            parts["box_predictor"] = LongTailOutputLayers(cfg, parts["box_head"].output_shape)
        return parts

    def classify(
        self, features: dict[str, Tensor], boxes: list[Tensor]
    ) -> list[tuple[Tensor, ...]]:
        """Return each image's (N, C + 1) logits and box deltas, in float32."""
        maps = [features[name] for name in self.box_in_features]
        pooled = self.box_pooler(maps, [Boxes(grow(per_image, self.margin)) for per_image in boxes])
        outputs = self.box_predictor(self.box_head(pooled))
        counts = [per_image.shape[0] for per_image in boxes]
        return list(zip(*(output.float().split(counts) for output in outputs), strict=True))

    def detect(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> list[Instances]:
        """Return each image's detections, as :class:`RelationHead` reads them.

        With `targets`, the annotated boxes join the proposals, and each detection takes the label
        of the annotation that its proposal overlaps most.
        """
        boxes = [grow(image.proposal_boxes.tensor, -self.margin) for image in proposals]
        if targets is not None:
            boxes = [torch.cat([b, t.gt_boxes.tensor]) for b, t in zip(boxes, targets, strict=True)]
        results = []
        for index, (logits, deltas) in enumerate(self.classify(features, boxes)):
            size = proposals[index].image_size
            class_boxes = self._decode(deltas, boxes[index], size)
            kept, labels = self._filter(logits.softmax(dim=1)[:, :-1], class_boxes)
            objects = Instances(size, boxes=class_boxes[kept, labels], logits=logits[kept])
            if targets is None:
                objects.class_boxes = class_boxes[kept]
            else:
                objects.target_labels = self._match(boxes[index][kept], targets[index])
            results.append(objects)
        return results

    def _decode(self, deltas: Tensor, proposals: Tensor, size: tuple[int, int]) -> Tensor:
        """Return (N, C, 4) boxes inside the image."""
        coder = self.box_predictor.box2box_transform
        grown = coder.apply_deltas(deltas, grow(proposals, self.margin)).unflatten(1, (-1, 4))
        return grow(clip(grown, size, self.margin), -self.margin).expand(-1, self.num_classes, 4)

    def _filter(self, probs: Tensor, class_boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Run per-class NMS, and return the best proposals in their order, each with one class.

        Stock inference would return a proposal under several classes, and drop its logits.
        """
        predictor = self.box_predictor
        rows, classes = (probs > predictor.test_score_thresh).nonzero(as_tuple=True)
        scores = probs[rows, classes]
        candidates = grow(class_boxes[rows, classes], self.margin)
        keep = batched_nms(candidates, scores, classes, predictor.test_nms_thresh)
        surviving = torch.zeros_like(probs).index_put((rows[keep], classes[keep]), scores[keep])
        best, labels = surviving.max(dim=1)
        kept = best.argsort(descending=True, stable=True)[: predictor.test_topk_per_image]
        kept = kept[best[kept] > 0].sort().values
        return kept, labels[kept]

    def _match(self, boxes: Tensor, targets: Instances) -> Tensor:
        if len(targets) == 0:
            return boxes.new_full((len(boxes),), self.num_classes, dtype=torch.int64)
        iou, nearest = box_iou(
            *(grow(b, self.margin) for b in (targets.gt_boxes.tensor, boxes))
        ).max(dim=0)
        return torch.where(iou >= MATCH_IOU, targets.gt_classes[nearest], self.num_classes)
