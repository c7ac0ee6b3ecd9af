"""Which (subject, object) pairs are scored, and which are trained on."""

import math
from dataclasses import dataclass

import torch
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import box_iou

from sgg_d2.labels import IGNORED
from sgg_d2.modeling.inclusive import grow

MATCH_IOU = 0.5
PAIRS_PER_RELATION = 4


def all_pairs(num_objects: int, device: torch.device) -> Tensor:
    """Return the (N(N-1), 2) ordered pairs of distinct objects, row by row."""
    indices = torch.arange(num_objects, device=device)
    return (indices[:, None] != indices).nonzero()


def one_predicate_per_pair(relations: Tensor, num_objects: int) -> Tensor:
    """Keep one row of (G, 3) relations, at random, for each ordered pair; an ignored one last."""
    shuffled = relations[torch.randperm(len(relations), device=relations.device)]
    keys = shuffled[:, 0] * num_objects + shuffled[:, 1]
    order = (2 * keys + (shuffled[:, 2] == IGNORED)).argsort(stable=True)
    keys = keys[order]
    return shuffled[order][keys.diff(prepend=keys[:1] - 1) != 0]


@dataclass(frozen=True)
class PairSampler:
    """Draws one image's training pairs, as (P, 3) rows of subject, object and predicate.

    A pair whose only predicate is `IGNORED` is never drawn.
    """

    pairs_per_image: int
    positive_fraction: float
    num_classes: int
    margin: int = 0  # 1 for inclusive corners
    background_keep: float = 1.0  # the share of the drawn background pairs that stays
    foreground_repeat: int = 1
    flagged: int = 0  # R, if each row is to end in flags of all the pair's predicates

    def on_annotations(self, relations: Tensor, num_objects: int) -> Tensor:
        """Sample among the annotated boxes, whose unrelated pairs are all background."""
        related = relations.new_zeros(num_objects, num_objects, dtype=torch.bool)
        related[relations[:, 0], relations[:, 1]] = True
        rows = self._sample(one_predicate_per_pair(relations, num_objects), ~related)
        return self._with_flags(rows, relations, torch.eye(num_objects, dtype=torch.bool))

    def on_detections(self, relations: Tensor, targets: Instances, detections: Instances) -> Tensor:
        """Sample among detections, each of which stands for the annotations that it matches."""
        iou = box_iou(
            grow(targets.gt_boxes.tensor, self.margin), grow(detections.boxes, self.margin)
        )
        iou *= (iou > MATCH_IOU) & (targets.gt_classes[:, None] == detections.target_labels)
        every, relations = relations, one_predicate_per_pair(relations, len(targets))
        quality = iou[relations[:, 0], :, None] * iou[relations[:, 1], None, :]  # (G, N, N)
        quality.diagonal(dim1=1, dim2=2).zero_()

        # Dividing by exponential noise makes the top k a weighted draw without replacement.
        keys = quality.flatten(1) / torch.empty_like(quality).flatten(1).exponential_()
        keys, cells = keys.topk(min(PAIRS_PER_RELATION, keys.shape[1]), dim=1)
        subjects, objects = cells // len(detections), cells % len(detections)
        foreground = torch.stack([subjects, objects, relations[:, 2:].expand_as(cells)], dim=2)

        matched = detections.target_labels != self.num_classes
        rows = self._sample(foreground[keys > 0], matched[:, None] & matched & ~quality.any(dim=0))
        return self._with_flags(rows, every, iou.T > 0)

    def _with_flags(self, rows: Tensor, relations: Tensor, stands_for: Tensor) -> Tensor:
        """`stands_for` is (N, M): which annotated objects each of the rows' objects is."""
        if not self.flagged:
            return rows
        relations = relations[relations[:, 2] != IGNORED]
        subjects, objects = (stands_for[rows[:, end]][:, relations[:, end]] for end in (0, 1))
        counts = rows.new_zeros(len(rows), self.flagged)
        counts.index_add_(1, relations[:, 2], (subjects & objects).long())
        return torch.cat([rows, counts.clamp(max=1)], dim=1)

    def _sample(self, foreground: Tensor, is_background: Tensor) -> Tensor:
        background = is_background.fill_diagonal_(False).nonzero()
        rows = torch.cat([foreground, torch.nn.functional.pad(background, (0, 1))])
        related, unrelated = subsample_labels(
            rows[:, 2], self.pairs_per_image, self.positive_fraction, 0
        )
        kept = unrelated[: math.ceil(self.background_keep * len(unrelated))]  # in random order
        return rows[torch.cat([related.repeat(self.foreground_repeat), kept])]
