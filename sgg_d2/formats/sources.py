"""Work out which photos a prediction job covers, and what each is called in its output."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import read_annotations
from sgg_d2.formats.images import check_size, find_images, read_image


@dataclass(frozen=True)
class Source:
    """One photo, and whatever an annotation file gives about it."""

    path: Path
    file_name: str
    image_id: int | str | None = None
    size: tuple[int, int] | None = None
    boxes: np.ndarray | None = None
    labels: list[str] | None = None

    def read(self) -> np.ndarray:
        rgb = read_image(self.path)
        if self.size is not None:
            check_size(self.path, (rgb.shape[1], rgb.shape[0]), self.size)
        return rgb

    def drawing(self, folder: Path) -> Path:
        """Return where its drawing goes, which no file name can move outside `folder`."""
        parts = [part for part in PurePosixPath(self.file_name).parts if part.strip("/.")]
        return folder / ("/".join(parts) + ".png")


def photo_sources(inputs: Sequence[Path]) -> list[Source]:
    """List files and folders' photos, named relative to the folder that holds them all."""
    inputs = [Path(os.path.normpath(path.absolute())) for path in inputs]
    if len(inputs) == 1 and not inputs[0].exists():
        raise InputError(f"{inputs[0]}: there is no such file or folder.")
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in inputs])
    paths = [p for path in inputs for p in (find_images(path) if path.is_dir() else [path])]
    if not paths:
        raise InputError(f"{root}: there are no photos here.")
    return [Source(path, path.relative_to(root).as_posix()) for path in dict.fromkeys(paths)]


def annotated_sources(inputs: Sequence[Path], boxes_file: Path, task: str) -> list[Source]:
    """List exactly the images of an annotation file, with what `task` is given of each."""
    if len(inputs) != 1 or not inputs[0].is_dir():
        raise InputError(f"with --boxes, INPUT is the one folder that holds {boxes_file}'s images.")
    annotations = read_annotations(boxes_file, need_relations=False)
    sources = []
    for image in annotations.images:
        boxes, classes = image.given(task)
        labels = None if classes is None else [annotations.vocabulary.objects[c] for c in classes]
        path, size = inputs[0] / image.file_name, (image.width, image.height)
        sources.append(Source(path, image.file_name, image.image_id, size, boxes, labels))
    return sources
