"""Check what a caller gives the predictor: a photo, and perhaps objects from another detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike
from PIL import Image

from sgg_d2.errors import InputError
from sgg_d2.formats.images import read_image, to_rgb
from sgg_d2.labels import clean_name
from sgg_d2.limits import MAX_OBJECTS, too_many_objects

Photo = str | PathLike | Image.Image | np.ndarray


def as_rgb(image: Photo) -> np.ndarray:
    if isinstance(image, str | PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return to_rgb(image)
    is_pixels = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size
    if is_pixels and image.shape[2:] == (3,):
        return image[:, :, ::-1]
    found = (
        f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    )
    raise InputError(f"an image is a path, a PIL image or an (H, W, 3) uint8 array, not {found}.")


@dataclass(frozen=True)
class GivenObjects:
    """(N, 4) float64 corners, N class names and (N,) scores; each None if it is not given."""

    boxes: np.ndarray | None
    labels: list[str] | None
    scores: np.ndarray | None

    @classmethod
    def checked(
        cls,
        size: tuple[int, ...],
        boxes: ArrayLike | Boxes | Instances | None,
        labels: Any,
        scores: ArrayLike | None,
        class_names: Sequence[str] | None,
    ) -> Self:
        """`size` is the photo's height and width. For the rest, see the predictor's call."""
        if isinstance(boxes, Instances):
            fields = _fields(boxes, size)
            boxes = fields["pred_boxes"]
            labels = fields.get("pred_classes") if labels is None else labels
            scores = fields.get("scores") if scores is None else scores
        given = cls(
            None if boxes is None else _corners(boxes),
            None if labels is None else _names(labels, class_names),
            None if scores is None else _scores(scores),
        )
        count = 0 if given.boxes is None else len(given.boxes)
        for kind, values in (("labels", given.labels), ("scores", given.scores)):
            if values is not None and (boxes is None or len(values) != count):
                raise InputError(
                    f"there are {len(values)} {kind} for {count} boxes; give one for each."
                )
        return given


def _fields(instances: Instances, size: tuple[int, ...]) -> dict[str, Any]:
    if not instances.has("pred_boxes"):
        raise InputError("these Instances have no pred_boxes. Pass a detector's output.")
    if tuple(instances.image_size) != size:
        raise InputError(
            f"these Instances are of an image of {tuple(instances.image_size)}, but the upright "
            f"photo's height and width are {size}, so the boxes would be misplaced."
        )
    return instances.get_fields()


def _numbers(values: Any, expected: str) -> np.ndarray:
    try:
        return torch.as_tensor(values, dtype=torch.float64).numpy(force=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected} ({error}).") from None


def _corners(boxes: ArrayLike | Boxes) -> np.ndarray:
    expected = "boxes must be rows of [x1, y1, x2, y2]"
    corners = _numbers(boxes.tensor if isinstance(boxes, Boxes) else boxes, expected)
    if corners.size and corners.shape[1:] != (4,):
        raise InputError(f"{expected}, not of shape {corners.shape}.")
    corners = corners.reshape(-1, 4)
    if len(corners) > MAX_OBJECTS:
        raise InputError(f"this image is refused: {too_many_objects(len(corners))}.")
    for box in corners:
        if not np.isfinite(box).all() or (box[2:] < box[:2]).any():
            raise InputError(
                f"the box {box.tolist()} is not [x1, y1, x2, y2] with x1 <= x2, y1 <= y2."
            )
    return corners


def _scores(scores: ArrayLike) -> np.ndarray:
    expected = "scores must be a list of numbers from 0 to 1"
    values = _numbers(scores, expected)
    if values.ndim != 1 or not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"{expected}, not {values}.")
    return values


def _names(labels: Any, class_names: Sequence[str] | None) -> list[str]:
    if isinstance(labels, str):
        raise InputError(f"labels are a list with a name for each box, not {labels!r}.")
    known = () if class_names is None else class_names
    table = known if isinstance(known, Mapping) else dict(enumerate(known))
    names = []
    for label in labels.tolist() if hasattr(labels, "tolist") else labels:
        name = label if isinstance(label, str) else table.get(label)
        if not (name and name.strip()):
            raise InputError(
                f"the label {label!r} names no class. Give names, or indices together with "
                "class_names=[...], such as a detectron2 dataset's thing_classes."
            )
        names.append(clean_name(name))
    return names
