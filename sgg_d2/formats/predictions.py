"""Prediction files: JSON Lines, one image a line, gzipped when the name ends in .gz."""

import gzip
import json
import zlib
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import msgspec
from msgspec import Struct

from sgg_d2.errors import InputError
from sgg_d2.formats.schema import Box, Id, Score

_STARTS = (b'{"image_id"', b'{"file_name"')  # how the lines that we write begin


class ObjectRecord(Struct):
    box: Box
    label: str
    score: Score = 1.0


class RelationRecord(Struct):
    subject: int
    object: int
    predicate: str
    score: Score
    predicate_scores: list[Score] | None = None


class Record(Struct):
    """One image's graph, or the `error` that stopped it."""

    image_id: Id | None = None
    file_name: str | None = None
    frame: int | None = None
    objects: list[ObjectRecord] | None = None
    relations: list[RelationRecord] | None = None
    predicates: list[str] | None = None
    relation_nms: str = "none"
    error: str | None = None

    def __post_init__(self) -> None:
        if self.image_id is None and self.file_name is None:
            raise ValueError("a record needs an `image_id` or a `file_name`")
        if self.error is None and (self.objects is None or self.relations is None):
            raise ValueError("a record needs `objects` and `relations`, or an `error`")


def open_lines(path: Path, mode: str) -> IO[bytes]:
    if path.suffix == ".gz":
        return cast(IO[bytes], gzip.open(path, mode + "b"))
    return path.open(mode + "b", buffering=2**20)  # a line can be that long


def write_record(file: IO[bytes], record: dict[str, Any]) -> None:
    """Write one line and flush it, so that a killed job keeps every finished image."""
    file.write(json.dumps(record, allow_nan=False).encode() + b"\n")
    file.flush()


def _parse(line: bytes, where: str) -> Record:
    try:
        return msgspec.json.decode(line.removeprefix(BOM_UTF8), type=Record, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where}: not a prediction record ({error}). The file must hold one JSON object a "
            "line, as `sgg-d2 predict` writes it, with no NaN or Infinity."
        ) from None


def read_lines(path: Path, *, may_be_cut: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield each non-blank line after its place. With `may_be_cut`, drop an unfinished end."""
    with open_lines(path, "r") as file:
        try:
            for number, line in enumerate(file, start=1):
                cut = not line.endswith(b"\n") and any(
                    line.startswith(start) or start.startswith(line) for start in _STARTS
                )
                if line.strip() and not (may_be_cut and cut):
                    yield f"{path}, line {number}", line
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            if not (may_be_cut and isinstance(error, EOFError)):
                raise InputError(f"{path}: not a whole gzip file ({error}).") from None


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Yield each record after a phrase that locates it, holding one line at a time."""
    for where, line in read_lines(path):
        yield where, _parse(line, where)


def read_graph_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each record that has a graph, as a dict with all its fields."""
    for where, line in read_lines(path):
        if _parse(line, where).error is None:
            yield json.loads(line)


def keep_finished(path: Path) -> dict[tuple[Id | None, str | None], list[int | None]]:
    """Trim an interrupted file to its finished graphs. Return their frames by id and file name."""
    finished = defaultdict(list)
    trimmed = path.with_name(f".trimmed-{path.name}")
    try:
        with open_lines(trimmed, "w") as file:
            for where, line in read_lines(path, may_be_cut=True):
                if (record := _parse(line, where)).error is None:
                    finished[record.image_id, record.file_name].append(record.frame)
                    file.write(line.rstrip() + b"\n")
        trimmed.replace(path)
    finally:
        trimmed.unlink(missing_ok=True)
    return dict(finished)
