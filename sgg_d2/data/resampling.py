"""Choose what training sees of the relations: bi-level resampling, and few-shot subsets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from sgg_d2.labels import IGNORED, ImageLabels


@dataclass(frozen=True)
class BilevelResampling:
    """Repeat images with rare predicates, and thin out the common ones in them (Li et al., 2021).

    Attributes:
        repeats: (R,) how often each predicate asks for its image to be shown.
        as_background: whether a dropped pair may be drawn as background, as in PySGG's PredCls.
    """

    repeats: np.ndarray
    drop_rate: float
    as_background: bool = False

    @classmethod
    def of(
        cls,
        images: Sequence[ImageLabels],
        num_predicates: int,
        seed: int,
        *,
        threshold: float,
        drop_rate: float,
        as_background: bool = False,
    ) -> Self:
        counts = np.zeros(num_predicates)
        for image in images:  # a pair counts once, shared among its predicates
            rows = image.relations[image.relations[:, 2] > 0]
            keys = rows[:, 0] * len(image.boxes) + rows[:, 1]
            np.add.at(counts, rows[:, 2], 1 / np.bincount(keys)[keys])
        wanted = np.sqrt(threshold * counts.sum() / np.where(counts > 0, counts, np.inf)).clip(1)
        rounded = np.floor(wanted + np.random.default_rng(seed).random(num_predicates))
        return cls(rounded, drop_rate, as_background)

    def image_repeats(self, predicates: np.ndarray) -> float:
        return float(self.repeats[predicates[predicates > 0]].max(initial=1))

    def __call__(self, inputs: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Drop some of a training input's relations, anew each time."""
        relations = inputs["relations"].clone()
        predicates = relations[:, 2].numpy()
        chances = self.drop_rate * (1 - self.repeats[predicates] / self.image_repeats(predicates))
        dropped = torch.from_numpy(rng.random(len(relations)) < chances)
        relations[dropped, 2] = IGNORED
        return inputs | {"relations": relations[~dropped] if self.as_background else relations}


def few_shot(
    images: Sequence[ImageLabels], rarest_first: Sequence[int], shots: int, seed: int
) -> list[ImageLabels]:
    """Keep one relation in each of `shots` images per predicate, and ignore those images' others.

    Rare predicates choose first, since no two may take the same pair.
    """
    rng, images = np.random.default_rng(seed), [image.for_training() for image in images]
    holders: dict[int, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        for predicate in set(image.relations[:, 2].tolist()):
            holders[predicate].append(index)

    kept: dict[int, np.ndarray] = {}
    for predicate in rarest_first:
        drawn = 0
        for index in rng.permutation(holders[predicate]).tolist():
            rows = images[index].relations
            own = kept.get(index, np.column_stack([rows[:, :2], np.full(len(rows), IGNORED)]))
            taken = (rows[:, None, :2] == own[own[:, 2] > 0, :2]).all(axis=2).any(axis=1)
            if len(free := np.flatnonzero((rows[:, 2] == predicate) & ~taken)):
                own[rng.choice(free), 2] = predicate
                kept[index], drawn = own, drawn + 1
            if drawn == shots:
                break
    return [replace(images[index], relations=kept[index]) for index in sorted(kept)]
