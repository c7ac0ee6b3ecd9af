"""From a bundle and a photo to a scene graph."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from sgg_d2.checkpoint import load_bundle
from sgg_d2.data.mapper import View, image_input
from sgg_d2.engine.streaming import default_batch_size, in_batches
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.formats.images import read_image, to_rgb
from sgg_d2.structures import SceneGraph

Photo = str | PathLike | Image.Image | np.ndarray


class SceneGraphPredictor:
    """Loads a model bundle once, and turns photos into graphs.

    Example::

        predictor = SceneGraphPredictor("run/model")
        predictor("photo.jpg").triples()  # [("man", "riding", "horse"), ...]
    """

    def __init__(
        self,
        model: str | PathLike,
        *,
        precision: str = "auto",
        top_k: int | None = 100,
        device: str | None = None,
        compile: bool = False,
    ):
        """
        Args:
            precision: "fp32", "bf16", or "auto" for bf16 where the hardware computes it.
            top_k: how many relations to keep, or None for every ordered pair.
            device: by default CUDA, if there is one.
            compile: use torch.compile, which makes the first photos of each shape far slower.
        """
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be positive or None, not {top_k}.")
        self.model, self.cfg, self.vocabulary = load_bundle(Path(model), device)
        if self.model.relation_head is None:
            raise InputError(
                f"{model} is a detector alone. Train a relation head on it, as MODEL.WEIGHTS."
            )
        self.model.specialize(precision)
        if compile:
            self.model.compile_parts()
        self.task: str = self.model.task
        self.top_k = top_k
        self._view = View.for_test(self.cfg)

    def __call__(
        self,
        image: Photo,
        boxes: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
    ) -> SceneGraph:
        """Detect objects, or use the given ones, and rank their relations.

        Args:
            image: a path, a PIL image, or an (H, W, 3) uint8 BGR array as OpenCV reads it.
            boxes: (N, 4) corners in the upright image's pixels. They come back unchanged.
            labels: the boxes' N class names. Without them, the model names the boxes.
        """
        return self.run([self.prepare(image, boxes, labels)])[0]

    def stream(self, images: Iterable[Any], batch_size: int | None = None) -> Iterator[SceneGraph]:
        """Yield the graph of each image, or of each (image, boxes, labels), in order.

        On a GPU this is faster than one call each. Only rounding can differ.

        Args:
            batch_size: how many run together; by default 8 on a GPU and 1 on a CPU.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be positive or None, not {batch_size}.")
        if isinstance(images, str | PathLike):
            raise InputError(f"stream takes several images, not {images!r}. Put it in a list.")
        size = batch_size or default_batch_size(self.model.device)
        for batch in in_batches(lambda each: self.prepare(*each), map(_snapshot, images), size):
            yield from self.run(batch)

    def prepare(
        self, image: Photo, boxes: ArrayLike | None = None, labels: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Do the part of a call that needs no model: read, check and resize."""
        corners = None if boxes is None else _checked_boxes(boxes)
        classes = None if labels is None else self._class_indices(labels, corners)
        inputs = image_input(_rgb(image), self._view, corners, classes)
        if self.model.device.type == "cuda":
            with torch.cuda.device(self.model.device):
                inputs["image"] = inputs["image"].pin_memory()
        return inputs | {
            "file_name": Path(image).name if isinstance(image, str | PathLike) else None
        }

    def run(self, prepared: list[dict[str, Any]]) -> list[SceneGraph]:
        graphs = []
        for inputs, output in zip(prepared, self.model(prepared), strict=True):
            graph = output["scene_graph"]
            best = torch.arange(len(graph))[: self.top_k]  # a slice would hold every row
            graph = graph.select_relations(best).to("cpu")
            graphs.append(replace(graph, vocabulary=self.vocabulary, file_name=inputs["file_name"]))
        return graphs

    def _class_indices(self, labels: Sequence[str], boxes: np.ndarray | None) -> np.ndarray:
        if boxes is None or len(labels) != len(boxes):
            count = 0 if boxes is None else len(boxes)
            raise InputError(
                f"there are {len(labels)} labels for {count} boxes; give one for each."
            )
        index = self.vocabulary.object_index
        for label in labels:
            if label not in index:
                raise unknown_name("label", label, index)
        return np.array([index[label] for label in labels], np.int64)


def _snapshot(item: Any) -> tuple:
    """Copy what a video reader may overwrite while the item waits to be prepared."""
    image, *given = item if isinstance(item, tuple) else (item,)
    if not isinstance(image, str | PathLike):
        image = _rgb(image)[:, :, ::-1].copy()
    return image, *(x.detach().clone() if torch.is_tensor(x) else deepcopy(x) for x in given)


def _rgb(image: Photo) -> np.ndarray:
    if isinstance(image, str | PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return to_rgb(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return image[:, :, ::-1]
    found = (
        f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    )
    raise InputError(f"an image is a path, a PIL image or an (H, W, 3) uint8 array, not {found}.")


def _checked_boxes(boxes: ArrayLike) -> np.ndarray:
    try:
        corners = torch.as_tensor(boxes, dtype=torch.float64).numpy(force=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"boxes must be rows of [x1, y1, x2, y2] ({error}).") from None
    if corners.size and corners.shape[1:] != (4,):
        raise InputError(f"boxes must be rows of [x1, y1, x2, y2], not of shape {corners.shape}.")
    corners = corners.reshape(-1, 4)
    for box in corners:
        if not np.isfinite(box).all() or (box[2:] < box[:2]).any():
            raise InputError(
                f"the box {box.tolist()} is not [x1, y1, x2, y2] with x1 <= x2, y1 <= y2."
            )
    return corners
