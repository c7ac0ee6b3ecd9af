"""What models and metrics need to know about a training set."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sgg_d2.labels import BACKGROUND, IGNORED, ImageLabels, Vocabulary, box_iou

HEAD_FRACTION = 0.2  # HP appendix, section 7.1
SIDED_SHARE, LEAST_SIDED = 0.85, 12  # of so many relations, which chance gives once in 150
SUMMARY = (
    *("images", "boxes", "relations", "empty boxes"),
    "unusable relations",  # of an empty box, or to itself: the pair sampler never sees them
    "of them, of an object to itself",
    "pairs with several predicates",
    *("images without boxes", "images without relations"),
)


@dataclass(frozen=True)
class ClassCounts:
    """The R classes that a classifier tells apart, and how many samples each has in training.

    The background comes first, and has no count.
    """

    names: tuple[str, ...]
    counts: np.ndarray

    @cached_property
    def ranked(self) -> list[int]:
        """The foreground classes, commonest first. Ties go by name, never by a file's order."""
        return sorted(range(1, len(self.names)), key=lambda c: (-self.counts[c], self.names[c]))

    def by_name(self) -> dict[str, int]:
        return {self.names[index]: int(self.counts[index]) for index in self.ranked}

    def is_tail(self, head_fraction: float = HEAD_FRACTION) -> np.ndarray:
        """Return (R,) flags: the classes outside the commonest `head_fraction` of them."""
        num_head = max(1, round(head_fraction * len(self.ranked)))
        return np.isin(np.arange(len(self.names)), self.ranked[num_head:])

    def fraction_above(self, count: int) -> float:
        """Return the `head_fraction` whose head classes have more than `count` samples."""
        return float((self.counts[1:] > count).mean())


@dataclass(frozen=True)
class TrainingStatistics:
    """Counts over a training set, each computed on first use. Repeated relations all count."""

    images: Sequence[ImageLabels]
    vocabulary: Vocabulary

    @cached_property
    def triplets(self) -> np.ndarray:
        """(G, 3) subject class, object class and predicate of every relation."""
        rows = np.concatenate([np.empty((0, 3), int), *(image.triplets for image in self.images)])
        return rows[rows[:, 2] != IGNORED]

    @cached_property
    def predicates(self) -> ClassCounts:
        names = self.vocabulary.predicates
        return ClassCounts(names, np.bincount(self.triplets[:, 2], minlength=len(names)))

    @cached_property
    def objects(self) -> ClassCounts:
        """Boxes per class. As in every :class:`ClassCounts`, the background is first."""
        names = (BACKGROUND, *self.vocabulary.objects)
        classes = np.concatenate([np.empty(0, int), *(image.classes for image in self.images)])
        return ClassCounts(names, np.bincount(classes + 1, minlength=len(names)))

    def sided_predicates(self) -> list[str]:
        """Return those that a mirror would make untrue, by their name or by where subjects lie."""
        names = self.vocabulary.predicates
        sides = np.zeros((len(names), 2), int)  # subjects to the left of their object, and right
        for image in self.images:
            rows = image.relations[image.relations[:, 2] != IGNORED]
            subjects, objects = image.boxes[:, ::2].sum(axis=1)[rows[:, :2].T]
            np.add.at(sides, rows[:, 2], np.column_stack([subjects < objects, subjects > objects]))
        totals = sides.sum(axis=1)
        is_lopsided = (totals >= LEAST_SIDED) & (sides.max(axis=1) >= SIDED_SHARE * totals)
        flagged = zip(names, is_lopsided, strict=True)
        return [name for name, flag in flagged if flag or re.search("(?i)left|right", name)]

    def summary(self) -> dict[str, int]:
        """Count what the annotations hold, and what of it training has to leave out."""
        counts = Counter(dict.fromkeys(SUMMARY, 0))
        for image in self.images:
            kept, rows = image.for_training(), image.relations
            rows = rows[rows[:, 2] != IGNORED].tolist()
            pairs = Counter((s, o) for s, o, _ in set(map(tuple, rows)))
            values = (
                *(1, len(image.boxes), len(rows), len(image.boxes) - len(kept.boxes)),
                len(image.relations) - len(kept.relations),
                sum(subject == object_ for subject, object_, _ in rows),
                sum(count > 1 for count in pairs.values()),
                *(int(len(kept.boxes) == 0), int(len(kept.relations) == 0)),
            )
            counts.update(dict(zip(SUMMARY, values, strict=True)))
        return dict(counts)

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
