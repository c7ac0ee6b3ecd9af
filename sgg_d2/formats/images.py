"""Find photos, and read them as the upright RGB pictures that people see."""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sgg_d2.errors import InputError
from sgg_d2.limits import MAX_PIXELS
from sgg_d2.outputs import replacing

SUFFIXES = {".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
UNREAD_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".nef"}
# Pillow goes by content, and would hand a PostScript file named .jpg to Ghostscript to run.
FORMATS = ["JPEG", "PNG", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP"]

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would refuse a phone's largest photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        if not path.is_file():
            raise FileNotFoundError
        Image.init()
        formats = [name for name in FORMATS if name in Image.OPEN]
        # Given a path, Pillow maps a gray TIFF into memory, and garbles one that is turned.
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such image") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: not a readable image (empty, or of another kind)") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: it is past the limit of {MAX_PIXELS:,} pixels. Scale it down, or tile it"
        ) from None
    except Exception as error:  # a decoder can raise anything on a damaged file
        raise InputError(f"{path}: not a readable image ({error})") from None


def to_rgb(image: Image.Image, *, in_place: bool = False) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels, turned as the EXIF orientation says."""
    image = ImageOps.exif_transpose(image, in_place=in_place) or image  # type: ignore[call-overload]
    if image.mode.startswith("I"):  # 16-bit gray, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path) -> np.ndarray:
    with _opened(path) as image:
        return to_rgb(image, in_place=True)


def write_png(path: Path, rgb: np.ndarray) -> None:
    with replacing(path) as partial:
        Image.fromarray(rgb).save(partial, "PNG", compress_level=1)


def signature(path: Path) -> tuple[int, int] | None:
    """Return what tells a photo or video from another of its name, without reading it all."""
    if not os.path.isfile(path):  # noqa: PTH113, since Path's raises on a name that is too long
        return None
    with path.open("rb") as file:
        return zlib.crc32(file.read(2**16)), file.seek(0, os.SEEK_END)


def read_size(path: Path) -> tuple[int, int]:
    """Return the upright (width, height) of a file that is whole."""
    with _opened(path) as image:
        width, height = image.size
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        sideways &= image.format != "TIFF"  # whose size Pillow has turned already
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
