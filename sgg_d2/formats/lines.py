"""JSON Lines files, gzipped when the name ends in .gz."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sgg_d2.errors import InputError
from sgg_d2.limits import MAX_RECORD_BYTES
from sgg_d2.outputs import replacing


def _open(path: Path, mode: str, encoding: str | None = None, errors: str | None = None) -> Any:
    if path.suffix == ".gz":
        return gzip.open(path, mode, encoding=encoding, errors=errors)
    return path.open(mode, encoding=encoding, errors=errors)


def packed(line: bytes, path: Path) -> bytes:
    """Return what to append to `path`. A gzip file is then whole after every line."""
    return gzip.compress(line, 6, mtime=0) if path.suffix == ".gz" else line


def write_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Write the file whole or not at all, since a part of one would look valid."""
    with replacing(path) as place, _open(place, "wb") as file:
        file.writelines(line.rstrip() + b"\n" for line in lines)


def read_lines(path: Path, *, may_be_cut: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield each non-blank line after its place. With `may_be_cut`, a gzip file may end early."""
    with _open(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        try:
            lines = iter(partial(file.readline, MAX_RECORD_BYTES + 1), "")
            for number, line in enumerate(lines, start=1):
                if len(line) > MAX_RECORD_BYTES:
                    raise InputError(
                        f"{path}, line {number}: it is past the limit of {MAX_RECORD_BYTES:,} "
                        "bytes. Write one image a line, with fewer relations."
                    )
                if not line.isspace():
                    yield f"{path}, line {number}", line.encode()
        except UnicodeError:
            raise InputError(f"{path}, line {number}: not UTF-8 text. Save it as that.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            if not (may_be_cut and isinstance(error, EOFError)):
                raise InputError(f"{path}: not a whole gzip file ({error}).") from None
