"""Which pairs get a relation, and which of the dataset's predicates a prediction becomes."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.labels import ImageLabels, box_iou

_SHARES = (0.8, 0.1, 0.1)  # of the nearest predicate, the second and the third


def candidate_pairs(image: ImageLabels) -> np.ndarray:
    """Return the (P, 2) unannotated ordered pairs with different labels and 0 < IoU < 1."""
    iou = box_iou(image.boxes, image.boxes)
    wanted = (iou > 0) & (iou < 1) & (image.classes[:, None] != image.classes)
    wanted[image.relations[:, 0], image.relations[:, 1]] = False
    return np.argwhere(wanted)


def map_predicates(
    predicted: np.ndarray, sources: Tensor, targets: Tensor, seed: int
) -> np.ndarray:
    """Turn indices into the embeddings `sources` into indices of nearby `targets`, at random."""
    cosines = F.normalize(sources, dim=1) @ F.normalize(targets, dim=1).T
    nearest = cosines.argsort(dim=1, descending=True, stable=True).numpy()
    ranks = np.random.default_rng(seed).choice(len(_SHARES), len(predicted), p=_SHARES)
    return nearest[predicted, ranks.clip(max=len(targets) - 1)]
