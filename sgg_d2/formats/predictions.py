"""Prediction files: JSON Lines, one image a line, gzipped when the name ends in .gz."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from sgg_d2.errors import InputError, check_version
from sgg_d2.formats.lines import read_lines, write_lines
from sgg_d2.formats.schema import Box, Id, Score
from sgg_d2.limits import MAX_OBJECTS, MAX_RECORD_BYTES, too_many_objects

FORMAT_VERSION = 1  # which is also that of a record without one
_STARTS = (b'{"image_id"', b'{"file_name"')  # how the lines that we write begin


class ObjectRecord(Struct, gc=False):
    box: Box
    label: str
    score: Score = 1.0


class RelationRecord(Struct, gc=False):
    subject: int
    object: int
    predicate: str
    score: Score
    predicate_scores: list[Score] | None = None


class _Versioned(Struct):
    format_version: int = 1


class Record(_Versioned):
    """One image's graph, or the `error` that stopped it.

    `made_from` is a hash of the model, its options and the input, by which a job is resumed.
    """

    image_id: Id | None = None
    file_name: str | None = None
    frame: int | None = None
    width: float | None = None
    height: float | None = None
    objects: list[ObjectRecord] | None = None
    relations: list[RelationRecord] | None = None
    predicates: list[str] | None = None
    relation_nms: str = "none"
    error: str | None = None
    made_from: str | None = None

    def __post_init__(self) -> None:
        if self.image_id is None and self.file_name is None:
            raise ValueError("a record needs an `image_id` or a `file_name`")
        if self.error is None and (self.objects is None or self.relations is None):
            raise ValueError("a record needs `objects` and `relations`, or an `error`")


def encode_record(record: dict[str, Any]) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"


def check_record_size(relations: int, scores_each: int, source: object) -> None:
    """Refuse to make a line that could not be read back."""
    if relations * (120 + 24 * scores_each) > MAX_RECORD_BYTES:
        raise InputError(
            f"{source}: {relations:,} relations with their scores would pass a record's limit of "
            f"{MAX_RECORD_BYTES:,} bytes. Lower --top-k, or leave out --scores."
        )


def _parse(line: bytes, where: str) -> Record:
    # Millions of objects are refused by their keys, before they take gigabytes.
    if len(line) > MAX_RECORD_BYTES // 16 and (keys := line.count(b'"label"')) > 9 * MAX_OBJECTS:
        raise InputError(f"{where}: {too_many_objects(keys)}.")
    try:
        record = msgspec.json.decode(line, type=Record, strict=False)
    except (ValueError, RecursionError) as error:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            version = msgspec.json.decode(line, type=_Versioned).format_version
            check_version(version, FORMAT_VERSION, where)
        remedy = (
            "Its job was cut off: finish it with `sgg-d2 predict --resume`."
            if _is_cut(line)
            else "The file must hold one JSON object a line, with no NaN or Infinity."
        )
        raise InputError(f"{where}: not a prediction record ({error}). {remedy}") from None
    check_version(record.format_version, FORMAT_VERSION, where)
    if (count := len(record.objects or ())) > MAX_OBJECTS:
        raise InputError(f"{where}: {too_many_objects(count)}.")
    for row in record.relations or ():
        if not (0 <= row.subject < count and 0 <= row.object < count):
            raise InputError(
                f"{where}: a relation joins objects {row.subject} and {row.object}, but there are "
                f"{count}, numbered from 0."
            )
    return record


def _is_cut(line: bytes) -> bool:
    line = line.rstrip(b"\0")  # what a power cut can leave
    is_ours = any(line.startswith(start) or start.startswith(line) for start in _STARTS)
    return is_ours and not line.endswith(b"\n")


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Yield each record after a phrase that locates it, holding one line at a time."""
    for where, line in read_lines(path):
        yield where, _parse(line, where)


def read_finished(path: Path) -> Iterator[tuple[Record, bytes]]:
    """Yield the graphs of an interrupted job, each with its line."""
    for where, line in read_lines(path, may_be_cut=True):
        if not _is_cut(line) and (record := _parse(line, where)).error is None:
            yield record, line


def read_graph_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield those graphs as dicts, with all their fields."""
    return (json.loads(line) for _, line in read_finished(path))


def keep_finished(path: Path) -> None:
    """Trim an interrupted job's file of its failures and its unfinished end."""
    write_lines(path, (line for _, line in read_finished(path)))
