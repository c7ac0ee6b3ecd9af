"""Frames from video files and cameras, and a video of drawings. Each library loads on first use."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sgg_d2.errors import InputError

SUFFIXES = {
    ".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".ogv", ".webm", ".wmv",
}  # fmt: skip
USUAL_RATE = 30  # frames a second, for a stream without times


@dataclass(frozen=True)
class Frame:
    """An upright (H, W, 3) picture, with its number from 0 and its seconds from the start."""

    rgb: np.ndarray
    number: int
    time: float


def read_video(path: Path, every: int = 1) -> Iterator[Frame]:
    """Yield each `every`-th frame. A file that is cut short raises after its last whole one."""
    import av

    # A playlist under a video's name would otherwise be followed to other files or hosts.
    options = {"protocol_whitelist": "none"}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            if not container.streams.video:
                raise InputError(f"{path}: it holds no picture")
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            numbers, start, end = count(), None, 0.0
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                for frame, number in zip(stream.decode(packet), numbers, strict=False):
                    seconds = number / USUAL_RATE if frame.time is None else frame.time
                    start = seconds if start is None else start
                    if number % every == 0:
                        rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                        yield Frame(rgb, number, round(seconds - start, 3))
            # Other containers only guess their length.
            is_declared = container.format.name.startswith(("mov", "matroska"))
            length = (container.duration or 0) / av.time_base * is_declared
            if start is None or end < 0.98 * length - 0.5:
                raise InputError(f"{path}: the video is cut short, after {end:.1f} s")
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such video") from None
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{path}: not a readable video ({error.strerror})") from None


def read_camera(index: int, every: int = 1) -> Iterator[Frame]:
    """Yield frames until the caller stops. Those that pass while it is busy are dropped."""
    import cv2

    camera, start = cv2.VideoCapture(index), None
    try:
        camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        for number in count():
            is_read, bgr = camera.read()
            if not is_read:
                raise InputError(
                    f"camera:{index} gives no picture. Check that it is connected, and that this "
                    "program may use it."
                )
            start = start or time.monotonic()
            if number % every == 0:
                yield Frame(bgr[:, :, ::-1], number, round(time.monotonic() - start, 3))
    finally:
        camera.release()


class VideoWriter:
    """Writes H.264 at the first picture's size. Each picture is shown at its own time."""

    def __init__(self, path: Path):
        import av

        self.container = av.open(str(path.absolute()), "w", format="mp4")
        self.stream: Any = self.container.add_stream("libx264", options={"preset": "veryfast"})
        self.stream.codec_context.time_base = Fraction(1, 1000)
        self.last = -1

    def write(self, rgb: np.ndarray, seconds: float) -> None:
        import av

        if self.last < 0:  # H.264 halves the colours' resolution, and so needs even sides
            self.stream.height, self.stream.width = (side + side % 2 for side in rgb.shape[:2])
        size = self.stream.width, self.stream.height
        frame = av.VideoFrame.from_image(ImageOps.pad(Image.fromarray(rgb), size, color="white"))
        frame.pts = self.last = max(self.last + 1, round(1000 * seconds))
        self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
