"""Find photos, and read them as the upright RGB pictures that people see."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sgg_d2.errors import InputError

SUFFIXES = {".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such image") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image ({error})") from None


def to_rgb(image: Image.Image) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels, turned as the EXIF orientation says."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit gray, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    with _opened(path) as image:
        return to_rgb(image)


def read_size(path: Path) -> tuple[int, int]:
    """Return the upright (width, height) of a file that is whole."""
    with _opened(path) as image:
        width, height = image.size
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        image.draft("L", (1, 1))  # a JPEG then decodes at an eighth of its size
        image.load()
        return (height, width) if sideways else (width, height)


def check_size(path: Path, size: tuple[int, int], annotated: tuple[int, int]) -> None:
    """Refuse a photo whose boxes were drawn on a picture of another (width, height)."""
    if size != annotated:
        raise InputError(
            f"{path}: the upright image is {size[0]}x{size[1]}, but its record says "
            f"{annotated[0]}x{annotated[1]}, so the boxes would be misplaced"
        )


def find_files(
    folder: Path, suffixes: Collection[str] = SUFFIXES, _above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Yield the photos under a folder, in order, without hidden files and other file types."""
    above = _above | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            if path.suffix.lower() in suffixes:
                yield path
        elif path.resolve() not in above:  # links are followed, but not in circles
            yield from find_files(path, suffixes, above)
