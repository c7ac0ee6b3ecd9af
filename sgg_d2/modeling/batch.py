"""The objects of a batch of images, as the relation head's parts see them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from sgg_d2.modeling.nms import late_nms


@dataclass(frozen=True)
class RelationBatch:
    """The N objects of several images, concatenated in image order. N may be zero.

    Attributes:
        counts: objects per image. In tracing they are tensors, as all sizes are.
        boxes: (N, 4) corners in the resized images.
        extents: (N, 2) width and height of each object's resized image.
        features: (N, D) pooled object features, the papers' h.
        class_probs: (N, C + 1) the detector's belief, background last; one-hot for given labels.
        given_labels: (N,) in PredCls.
        given_scores: (N,) how sure those are, if they are another detector's.
        target_labels: (N,) in training; C for a detection that matches no annotation.
        class_boxes: (N, C, 4) each object's box under each class, in SGDet inference.
        related: (F, 2) the sampled pairs that have a predicate, in training.
        image_sizes: each resized image's height and width.
        pairs: (P, 2) the pairs to score: sampled in training, and otherwise all or a filter's.
        pair_counts: how many of those each image has, in inference.
        pool_unions: what :meth:`unions` calls.
    """

    counts: list[int]
    boxes: Tensor
    extents: Tensor
    features: Tensor
    class_probs: Tensor
    given_labels: Tensor | None = None
    target_labels: Tensor | None = None
    class_boxes: Tensor | None = None
    related: Tensor | None = None
    late_nms_thresh: float = 0.5
    image_sizes: Sequence[tuple[int, int]] = ()
    pairs: Tensor = field(default_factory=lambda: torch.empty(0, 2, dtype=torch.int64))
    pool_unions: Callable[["RelationBatch"], Iterator[tuple[Tensor, Tensor]]] | None = None
    pairs_per_chunk: int = 1024
    given_scores: Tensor | None = None
    pair_counts: Sequence[int] = ()

    def unions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield `pairs` in chunks, at least one, each with its (chunk, D) union features."""
        assert self.pool_unions is not None
        return self.pool_unions(self)

    def in_chunks(self, rows: Tensor) -> Sequence[Tensor]:
        """Split a row a pair into chunks, at least one. A trace can't count them, so it has one."""
        return [rows] if torch.jit.is_tracing() else rows.split(self.pairs_per_chunk)

    @cached_property
    def lengths(self) -> Tensor:
        """(images,) on the CPU: the places that each image takes when padded, at least 1."""
        return torch.stack([torch.as_tensor(count) for count in self.counts]).clamp(min=1)

    @cached_property
    def image_index(self) -> Tensor:
        """(N,) the image of each object."""
        parts = [
            torch.full((count,), index, dtype=torch.int64)
            for index, count in enumerate(self.counts)
        ]
        return torch.cat(parts).to(self.boxes.device)

    @cached_property
    def slots(self) -> Tensor:
        """(N,) the position of each object within its image."""
        return torch.cat([torch.arange(count) for count in self.counts]).to(self.boxes.device)

    def pad(self, rows: Tensor) -> Tensor:
        """Spread (N, ...) rows into (images, L, ...), with zeros at the ends. L is at least 1."""
        return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])[self._places]

    @cached_property
    def _places(self) -> Tensor:
        """(images, L) the object at each place, or N."""
        counts = torch.stack([torch.as_tensor(count) for count in self.counts])[:, None]
        slots = torch.arange(self.lengths.max())  # type: ignore[call-overload]
        places = torch.where(slots < counts, counts.cumsum(dim=0) - counts + slots, counts.sum())
        return places.to(self.boxes.device)

    @cached_property
    def is_padding(self) -> Tensor:
        """(images, L) what attention must pass over. An empty image keeps one place to read."""
        slots = torch.arange(self._places.shape[1])
        return (slots >= self.lengths[:, None]).to(self.boxes.device)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)[self.image_index * padded.shape[1] + self.slots]

    def decide_labels(self, logits: Tensor) -> Tensor:
        """Turn (N, C + 1) logits into (N,) foreground labels, by late NMS for detected boxes."""
        if self.class_boxes is None:
            return logits[:, :-1].argmax(dim=1)
        probs = logits.float().softmax(dim=1)[:, :-1]
        images = zip(probs.split(self.counts), self.class_boxes.split(self.counts), strict=True)
        return torch.cat([late_nms(p, boxes, self.late_nms_thresh) for p, boxes in images])
