"""Class names and ground truth, in plain Python and NumPy."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

BACKGROUND = "__background__"
# The predicate of a pair that training must take neither as related nor as background.
IGNORED = -1

# From most given to least: boxes and labels, boxes alone, nothing.
TASKS = ("predcls", "sgcls", "sgdet")


def _composed(name: str) -> str:
    """Spell a name one way: "é" is one character on Windows, and may be two on a Mac."""
    return unicodedata.normalize("NFC", name)


def clean_name(name: str) -> str:
    return _composed(name).strip()


@dataclass(frozen=True)
class Vocabulary:
    """The names behind class and predicate indices.

    Attributes:
        objects: the C object classes. As in detectron2, index C means background.
        predicates: the R predicates, of which the first is :data:`BACKGROUND`.
    """

    objects: tuple[str, ...]
    predicates: tuple[str, ...]

    @classmethod
    def of(cls, objects: Iterable[str], predicates: Iterable[str]) -> Self:
        """Drop repeated names, and put the background first among the predicates."""
        lists = objects, [BACKGROUND, *predicates]
        return cls(*(tuple(dict.fromkeys(map(_composed, names))) for names in lists))

    def __or__(self, other: "Vocabulary") -> Self:
        """Append the names that only `other` has. Our own indices stay as they are."""
        return self.of(self.objects + other.objects, self.predicates + other.predicates)

    def to_dict(self) -> dict[str, list[str]]:
        return {"objects": list(self.objects), "predicates": list(self.predicates)}

    @cached_property
    def object_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.objects)}

    @cached_property
    def predicate_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.predicates)}


@dataclass(frozen=True)
class ImageLabels:
    """One image's ground truth.

    Attributes:
        boxes: (N, 4) float64 corners, in the pixels of the upright image.
        classes: (N,) object classes.
        relations: (G, 3) rows of subject index, object index and predicate. Rows may repeat.
        source: in training on several datasets, which of them it is from.
    """

    image_id: int | str
    file_name: str
    width: int
    height: int
    boxes: np.ndarray
    classes: np.ndarray
    relations: np.ndarray
    source: int = 0

    @property
    def triplets(self) -> np.ndarray:
        """(G, 3) rows of subject class, object class and predicate."""
        return np.column_stack([self.classes[self.relations[:, :2]], self.relations[:, 2]])

    def given(self, task: str) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the boxes and classes that a task gives to the model, None for the rest."""
        return (
            None if task == "sgdet" else self.boxes,
            self.classes if task == "predcls" else None,
        )

    def select_objects(self, keep: np.ndarray) -> Self:
        """Keep the objects that an (N,) mask chooses, and the relations among them."""
        relations = self.relations[keep[self.relations[:, :2]].all(axis=1)]
        relations[:, :2] = (keep.cumsum() - 1)[relations[:, :2]]
        return replace(
            self, boxes=self.boxes[keep], classes=self.classes[keep], relations=relations
        )

    def for_training(self) -> Self:
        """Drop what cannot be learned from: empty boxes, their relations, and self-relations."""
        boxes = self.boxes.clip(0, [self.width, self.height] * 2)
        relations = self.relations[self.relations[:, 0] != self.relations[:, 1]]
        clipped = replace(self, boxes=boxes, relations=relations)
        return clipped.select_objects((boxes[:, 2:] > boxes[:, :2]).all(axis=1))


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N, M) IoUs of inclusive corners (width x2 - x1 + 1), as the field scores them."""
    a, b = first.T[:, :, None], second.T[:, None, :]
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]) + 1, 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]) + 1, 0)
    area_a, area_b = ((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    shared = width * height
    return shared / (area_a + area_b - shared)
