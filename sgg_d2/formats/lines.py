"""JSON Lines files, gzipped when the name ends in .gz."""

import gzip
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.limits import MAX_RECORD_BYTES
from sgg_d2.outputs import replacing


def packed(line: bytes, path: Path) -> bytes:
    """Return what to append to `path`. A gzip file is then whole after every line."""
    return gzip.compress(line, 6, mtime=0) if path.suffix == ".gz" else line


def write_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Write the file whole or not at all, since a part of one would look valid."""
    with (
        replacing(path) as place,
        (gzip.open if path.suffix == ".gz" else open)(place, "wb") as file,
    ):
        file.writelines(line.rstrip() + b"\n" for line in lines)


def read_lines(path: Path, *, may_be_cut: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield each non-blank line after its place. With `may_be_cut`, a gzip file may end early."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb", buffering=2**20) as file:
        try:
            lines = iter(partial(file.readline, MAX_RECORD_BYTES + 1), b"")
            for number, line in enumerate(lines, start=1):
                if len(line) > MAX_RECORD_BYTES:
                    raise InputError(
                        f"{path}, line {number}: it is past the limit of {MAX_RECORD_BYTES:,} "
                        "bytes. Write one image a line, with fewer relations."
                    )
                if (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
                    yield f"{path}, line {number}", line
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            if not (may_be_cut and isinstance(error, EOFError)):
                raise InputError(f"{path}: not a whole gzip file ({error}).") from None
