"""Write results so that neither a second run, a kill nor a full disk harms earlier ones."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from sgg_d2.errors import InputError


def refuse_existing(paths: Iterable[Path], remedy: str) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists, and is left as it is. {remedy}")


def refuse_shared(paths: Iterable[Path], remedy: str) -> None:
    for path, uses in Counter(paths).items():
        if uses > 1:
            raise InputError(f"several images would be drawn as {path}. {remedy}")


def unused_path(path: Path) -> Path:
    """Return `path`, or if that is taken, the first free one of path-2, path-3 and so on."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in count(2))
    return next(p for p in numbered if not p.exists()) if path.exists() else path


def _unwritten(path: Path, error: Exception) -> OSError:
    cause = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", error)
    return OSError(
        f"{path} could not be written ({cause}). Earlier results are intact. Make room, or "
        "choose another place."
    )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


@contextmanager
def replacing(path: Path, *also: type[Exception], writer: str = "") -> Iterator[Path]:
    """Yield a hidden place for a file or folder, which takes `path` once it is whole on disk.

    Args:
        also: what a library raises in the place of an OSError.
        writer: tells apart the processes that may write one path at once.
    """
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout
        yield path
        return
    target = path.resolve()
    partial, earlier = (
        target.with_name(f".{stage}{writer}-{target.name[-60:]}")
        for stage in ("partial", "earlier")
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove(partial)
        yield partial
        for file in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with file.open("ab") as opened:
                os.fsync(opened.fileno())
        if partial.is_dir() and target.is_dir():  # no rename replaces a folder
            _remove(earlier)
            target.rename(earlier)
        partial.replace(target)
        _remove(earlier)
    except (OSError, *also) as error:  # type: ignore[misc]
        raise _unwritten(path, error) from None
    finally:
        _remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", "replace")  # a file's name may not have decoded


@contextmanager
def appending(path: Path, *, fresh: bool) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that adds some bytes to a file, at once, and whole or not at all."""

    def append(content: bytes) -> None:
        size, rest = os.fstat(file.fileno()).st_size, memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise _unwritten(path, error) from None
        finally:
            if rest and path.is_file():
                file.truncate(size)

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb" if fresh else "ab", buffering=0) as file:
        yield append
