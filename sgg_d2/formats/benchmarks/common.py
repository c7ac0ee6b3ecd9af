"""What the readers share."""

import numpy as np
from numpy.typing import ArrayLike

from sgg_d2.labels import ImageLabels, Vocabulary

VAL_IMAGES = 5000


def checked_labels(
    file_name: str,
    size: tuple[int, int],
    boxes: ArrayLike,
    classes: ArrayLike,
    relations: ArrayLike,
    vocabulary: Vocabulary,
) -> ImageLabels:
    """Clip corners to the last pixel, as the field's loaders do, and check every index."""
    width, height = map(int, size)
    corners = np.asarray(boxes, np.float64).reshape(-1, 4).clip(0, [width - 1, height - 1] * 2)
    labels, rows = np.asarray(classes, np.int64), np.asarray(relations, np.int64).reshape(-1, 3)
    limits = [len(corners), len(corners), len(vocabulary.predicates)]
    if len(labels) != len(corners) or ((labels < 0) | (labels >= len(vocabulary.objects))).any():
        raise ValueError(f"{file_name} has a box without a class of the dictionary")
    if ((rows < [0, 0, 1]) | (rows >= limits)).any():
        raise ValueError(f"{file_name} has a relation with an unknown box or predicate")
    stem = file_name.rpartition("/")[2].rpartition(".")[0]
    return ImageLabels(stem, file_name, width, height, corners, labels, rows)
