"""Turn photos and their labels into the dicts that the model reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge, ResizeTransform
from detectron2.structures import Boxes, Instances

from sgg_d2.catalog import from_record
from sgg_d2.config import is_blind
from sgg_d2.formats.images import read_image
from sgg_d2.labels import ImageLabels


class View(NamedTuple):
    """How a photo is shown to the model."""

    min_size: int
    max_size: int
    channel_order: str
    flip: bool = False
    inclusive: bool = False  # resize and flip as the released checkpoints did
    fixed: tuple[int, int] | None = None  # a height and width to stretch every photo to
    blind: bool = False  # the model reads only the photo's size

    @classmethod
    def for_test(cls, cfg: CfgNode) -> Self:
        return cls(
            cfg.INPUT.MIN_SIZE_TEST,
            cfg.INPUT.MAX_SIZE_TEST,
            cfg.INPUT.FORMAT,
            inclusive=cfg.MODEL.INCLUSIVE_BOXES,
            blind=is_blind(cfg),
        )

    def size(self, height: int, width: int) -> tuple[int, int]:
        """Return the resized (height, width). A `min_size` of 0 keeps the photo's own."""
        if self.min_size == 0:
            return self.fixed or (height, width)
        if self.inclusive:
            shorter, longer = sorted([height, width])
            short = max(1, min(self.min_size, round(self.max_size * shorter / longer)))
            return short * height // shorter, short * width // shorter
        size = ResizeShortestEdge.get_output_shape(height, width, self.min_size, self.max_size)
        return max(size[0], 1), max(size[1], 1)

    def pixels(self, rgb: np.ndarray, recorded: tuple[int, int] | None = None) -> torch.Tensor:
        """Return (3, H, W) uint8 pixels, sized as if the photo had its `recorded` shape."""
        if self.blind:
            return self._blank(*recorded or rgb.shape[:2])
        resized = ResizeTransform(
            *rgb.shape[:2], *self.size(*recorded or rgb.shape[:2])
        ).apply_image(rgb)
        resized = resized[:, :: -1 if self.flip else 1, :: -1 if self.channel_order == "BGR" else 1]
        return torch.from_numpy(resized.transpose(2, 0, 1).copy())

    def read(self, image: ImageLabels) -> torch.Tensor:
        """Return the pixels of an annotated photo. A blind model needs no file."""
        recorded = image.height, image.width
        if self.blind:
            return self._blank(*recorded)
        return self.pixels(read_image(Path(image.file_name)), recorded)

    def _blank(self, height: int, width: int) -> torch.Tensor:
        return torch.empty(0, *self.size(height, width), dtype=torch.uint8)

    def targets(self, image: ImageLabels) -> Instances:
        height, width = self.size(image.height, image.width)
        boxes = Boxes(torch.tensor(image.boxes, dtype=torch.float32))
        boxes.scale(width / image.width, height / image.height)
        if self.flip:
            boxes.tensor[:, [0, 2]] = width - self.inclusive - boxes.tensor[:, [2, 0]]
        return Instances((height, width), gt_boxes=boxes, gt_classes=torch.tensor(image.classes))


def image_input(
    rgb: np.ndarray, view: View, boxes: np.ndarray | None = None, labels: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the model's input for inference, with whatever is given about the objects."""
    given = {"boxes": boxes, "labels": labels}
    inputs = {"image": view.pixels(rgb), "height": rgb.shape[0], "width": rgb.shape[1]}
    return inputs | {key: torch.tensor(value) for key, value in given.items() if value is not None}


@dataclass(frozen=True)
class TestMapper:
    """Shows the model as much of a record's ground truth as the task allows, and no more."""

    __test__ = False  # not for pytest to collect

    view: View
    task: str

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        image = from_record(record)
        inputs = image_input(read_image(Path(image.file_name)), self.view, *image.given(self.task))
        inputs |= {"height": image.height, "width": image.width}  # which its boxes are in
        return inputs | {"image_id": image.image_id, "file_name": image.file_name}


@dataclass(frozen=True)
class TrainMapper:
    """Shows each training image in one of a fixed set of views, which a cache can enumerate."""

    views: list[View]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        options = cfg.INPUT
        sizes = options.MIN_SIZE_TRAIN
        if options.MIN_SIZE_TRAIN_SAMPLING == "range":
            sizes = range(min(sizes), max(sizes) + 1)
        flips = [False, True] if options.RANDOM_FLIP == "horizontal" else [False]
        view = View.for_test(cfg)._replace(max_size=options.MAX_SIZE_TRAIN)
        return cls([view._replace(min_size=size, flip=flip) for size in sizes for flip in flips])

    def load(self, image: ImageLabels, view: View) -> dict[str, Any]:
        return self.annotate(image, view) | {"image": view.read(image)}

    @staticmethod
    def annotate(image: ImageLabels, view: View) -> dict[str, Any]:
        return {
            "width": image.width,
            "height": image.height,
            "instances": view.targets(image),
            "relations": torch.tensor(image.relations),
            "source": image.source,
        }
