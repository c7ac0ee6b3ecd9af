"""What models and metrics need to know about a training set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sgg_d2.labels import ImageLabels, Vocabulary, box_iou

HEAD_FRACTION = 0.2  # HP appendix, section 7.1


@dataclass(frozen=True)
class TrainingStatistics:
    """Counts over a training set, each computed on first use. Repeated relations all count."""

    images: Sequence[ImageLabels]
    vocabulary: Vocabulary

    @cached_property
    def triplets(self) -> np.ndarray:
        """(G, 3) subject class, object class and predicate of every relation."""
        return np.concatenate([np.empty((0, 3), int), *(image.triplets for image in self.images)])

    @cached_property
    def predicate_counts(self) -> np.ndarray:
        """(R,) relations per predicate; the background has none."""
        return np.bincount(self.triplets[:, 2], minlength=len(self.vocabulary.predicates))

    def summary(self) -> dict[str, int]:
        """Count what the annotations hold, and what of it training has to leave out."""
        kept = [image.for_training() for image in self.images]
        num_boxes = sum(len(image.boxes) for image in self.images)
        return {
            "images": len(self.images),
            "boxes": num_boxes,
            "relations": len(self.triplets),
            "empty boxes": num_boxes - sum(len(image.boxes) for image in kept),
            "unusable relations": len(self.triplets) - sum(len(image.relations) for image in kept),
            "images without boxes": sum(len(image.boxes) == 0 for image in kept),
            "images without relations": sum(len(image.relations) == 0 for image in kept),
        }

    def is_tail(self, head_fraction: float = HEAD_FRACTION) -> np.ndarray:
        """Return (R,) flags: the predicates outside the commonest `head_fraction` of them.

        Ties are broken by name, so that the order of a file's categories does not matter.
        """
        names, counts = self.vocabulary.predicates, self.predicate_counts
        ranked = sorted(range(1, len(names)), key=lambda index: (-counts[index], names[index]))
        num_head = max(1, round(head_fraction * len(ranked)))
        return np.isin(np.arange(len(names)), ranked[num_head:])

    def pair_counts(self) -> np.ndarray:
        """Return (C, C, R) counts of each predicate, by subject class and object class.

        The background counts as in Neural Motifs: one, plus every ordered pair of overlapping
        boxes, related or not (every pair, in an image where none overlap).
        """
        num_classes = len(self.vocabulary.objects)
        counts = np.zeros((num_classes, num_classes, len(self.vocabulary.predicates)), np.float32)
        np.add.at(counts, tuple(self.triplets.T), 1)
        counts[..., 0] = 1
        for image in self.images:
            distinct = ~np.eye(len(image.boxes), dtype=bool)
            overlapping = distinct & (box_iou(image.boxes, image.boxes) > 0)
            subjects, objects = np.nonzero(overlapping if overlapping.any() else distinct)
            np.add.at(counts[..., 0], (image.classes[subjects], image.classes[objects]), 1)
        return counts
