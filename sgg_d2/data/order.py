"""What each training step sees. It follows from the seed and the step, so a run resumes exactly."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch.utils.data import Dataset

from sgg_d2.data.cache import FeatureCache
from sgg_d2.data.mapper import TrainMapper
from sgg_d2.data.resampling import BilevelResampling
from sgg_d2.labels import ImageLabels

_EPOCH, _SAMPLE, _STEP = range(3)  # separate streams of one seed
Draw = tuple[int, Sequence[int]]  # an image's index, and the seed of its augmentation


def seed_step(seed: int, step: int) -> None:
    """Seed dropout, pair sampling and whatever else a model draws in this step."""
    entropy = np.random.SeedSequence([_STEP, seed, step, comm.get_rank()])
    seed_all_rng(int(entropy.generate_state(1)[0]))


@dataclass(frozen=True)
class BatchOrder:
    """This rank's share of each batch from step `start` on, without end.

    Attributes:
        epoch: image indices, each as often as an epoch shows it.
        groups: by image. A batch is of one group, so that little of it is padding.
    """

    epoch: np.ndarray
    groups: Sequence[bool]
    size: int
    seed: int
    start: int

    def __iter__(self) -> Iterator[list[Draw]]:
        for step, batch in islice(enumerate(self._batches()), self.start, None):
            draws: list[Draw] = [(x, (_SAMPLE, self.seed, step, n)) for n, x in enumerate(batch)]
            yield draws[comm.get_rank() :: comm.get_world_size()]

    def _batches(self) -> Iterator[list[int]]:
        waiting = defaultdict(list)
        for number in count():
            rng = np.random.default_rng([_EPOCH, self.seed, number])
            for index in rng.permutation(self.epoch).tolist():
                waiting[group := self.groups[index]].append(index)
                if len(waiting[group]) == self.size:
                    yield waiting.pop(group)


@dataclass(frozen=True)
class TrainingSamples(Dataset):
    images: Sequence[ImageLabels]
    mapper: TrainMapper
    cache: FeatureCache | None
    resampling: BilevelResampling | None

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        index, rng = draw[0], np.random.default_rng(draw[1])
        choice = int(rng.integers(len(self.mapper.views)))
        if self.cache is None:
            inputs = self.mapper.load(self.images[index], self.mapper.views[choice])
        else:
            inputs = self.cache.load(index, choice)
        return inputs if self.resampling is None else self.resampling(inputs, rng)
