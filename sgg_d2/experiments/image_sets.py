"""Small labelled image sets, with their training splits cut to a long tail."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from sgg_d2.errors import InputError, require, unknown_name

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DIGITS_TESTED = 50  # of each class, the last


@dataclass(frozen=True)
class Images:
    """(B, H, W, 3) uint8 pixels and their (B,) classes."""

    pixels: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.pixels[rows], self.labels[rows])

    @property
    def places(self) -> np.ndarray:
        """(B,) how many of its class come before each image."""
        return (self.labels[:, None] == np.unique(self.labels)).cumsum(axis=0)[
            np.arange(len(self.labels)), self.labels
        ] - 1

    def long_tailed(self, imbalance: float) -> Self:
        """Keep the first images of each class, ever fewer: the last has 1 / `imbalance` as many."""
        counts = np.bincount(self.labels)
        sizes = counts.min() * imbalance ** -np.linspace(0, 1, len(counts))
        return self[self.places < np.floor(sizes + 1e-9).clip(1)[self.labels]]


def load_images(name: str) -> tuple[Images, Images, list[str]]:
    """Return the whole training split, the balanced test split and the classes' names."""
    if name in ("cifar10", "cifar100"):
        return _cifar(name)
    if name == "digits":
        return _digits()
    raise unknown_name("DATASETS.LONG_TAIL.NAME", name, ["cifar10", "cifar100", "digits"])


def _cifar(name: str) -> tuple[Images, Images, list[str]]:
    from torchvision import datasets

    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), "cifar").expanduser()
    reader = getattr(datasets, name.upper())
    try:  # torchvision checks each file's hash before it reads it
        train, test = (reader(root, is_train, download=True) for is_train in (True, False))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"could not get {name} ({error}). Download {reader.url} into {root}."
        ) from None
    names = [label.replace("_", " ") for label in train.classes]
    return (
        Images(train.data, np.array(train.targets)),
        Images(test.data, np.array(test.targets)),
        names,
    )


def _digits() -> tuple[Images, Images, list[str]]:
    """The UCI handwritten digits (Alpaydin and Kaynak, 1998) that scikit-learn ships."""
    require("sklearn", "the digits dataset")
    from sklearn.datasets import load_digits

    digits = load_digits()
    gray = (digits.images * 255 / 16).astype(np.uint8)
    images = Images(gray[..., None].repeat(3, axis=3), digits.target)
    is_test = images.places >= np.bincount(images.labels)[images.labels] - DIGITS_TESTED
    return images[~is_test], images[is_test], DIGITS
