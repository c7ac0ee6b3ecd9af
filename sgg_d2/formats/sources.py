"""Work out which photos and videos a prediction job covers, and what each is called."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.formats import images, video
from sgg_d2.formats.annotations import Annotations


@dataclass(frozen=True)
class Source:
    """One photo with whatever is given about it, or one video or camera."""

    path: Path
    file_name: str
    image_id: int | str | None = None
    size: tuple[int, int] | None = None
    boxes: np.ndarray | None = None
    labels: list[str] | None = None
    scores: list[float] | None = None
    camera: int | None = None

    def given(
        self, task: str, boxes: np.ndarray, labels: list[str], scores: list[float] | None = None
    ) -> Self:
        """Add as much about the objects as `task` is given."""
        if task == "predcls":
            return replace(self, boxes=boxes, labels=labels, scores=scores)
        return replace(self, boxes=boxes) if task == "sgcls" else self

    @property
    def has_frames(self) -> bool:
        is_video = self.size is None and self.path.suffix.lower() in video.SUFFIXES
        return is_video or self.camera is not None

    def read(self) -> np.ndarray:
        rgb = images.read_image(self.path)
        if self.size is not None:
            images.check_size(self.path, (rgb.shape[1], rgb.shape[0]), self.size)
        return rgb

    def frames(self, every: int = 1) -> Iterator[video.Frame]:
        if self.camera is None:
            return video.read_video(self.path, every)
        return video.read_camera(self.camera, every)

    def output(self, folder: Path, suffix: str, frame: int | None = None) -> Path:
        """Return the place of a file made from it, which no name can move outside `folder`."""
        parts = [part for part in PurePosixPath(self.file_name).parts if part.strip("/.")]
        parts = [part.replace(":", "_") for part in parts] if os.name == "nt" else parts
        return folder / ("/".join(parts) + ("" if frame is None else f".{frame:06d}") + suffix)

    def drawing(self, folder: Path) -> Path:
        return self.output(folder, ".mp4" if self.has_frames else ".png")


def input_sources(inputs: Sequence[Path]) -> list[Source]:
    """List a camera, or files and folders' photos, named from the folder that holds them all."""
    for path in inputs:
        if match := re.fullmatch(r"camera:(\d{1,3})", str(path)):
            if len(inputs) > 1:
                raise InputError(f"{path} never ends, so it must be the only input.")
            return [Source(path, f"camera{match[1]}", camera=int(match[1]))]
    inputs = [Path(os.path.normpath(path.absolute())) for path in inputs]
    if len(inputs) == 1 and not inputs[0].exists():
        raise InputError(f"{inputs[0]}: there is no such file or folder.")
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in inputs])
    paths = [p for path in inputs for p in (images.find_files(path) if path.is_dir() else [path])]
    if not paths:
        raise InputError(
            f"{root}: there are no photos here. Save HEIC or raw ones as JPEG; to run a video, "
            "name its file."
        )
    # A name from an old archive may be in no known encoding, and JSON can't hold it as it is.
    names = {path: os.fsencode(path.relative_to(root).as_posix()) for path in paths}
    return [Source(path, name.decode(errors="backslashreplace")) for path, name in names.items()]


def annotated_sources(folder: Path, annotations: Annotations, task: str) -> list[Source]:
    """List exactly the images of an annotation file, with what `task` is given of each."""
    sources = []
    for image in annotations.images:
        size = image.width, image.height
        source = Source(folder / image.file_name, image.file_name, image.image_id, size)
        labels = [annotations.vocabulary.objects[index] for index in image.classes]
        sources.append(source.given(task, image.boxes, labels))
    return sources
