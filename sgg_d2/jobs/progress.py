"""How far an interrupted job has come, and whether it is this job."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from sgg_d2.errors import InputError
from sgg_d2.formats.images import signature
from sgg_d2.formats.predictions import keep_finished, read_finished, read_graph_records
from sgg_d2.formats.sources import Source


@dataclass
class Progress:
    """
    Attributes:
        identity: the model, and the options that change its records.
        earlier: the output that is being resumed.
    """

    identity: list[Any]
    earlier: Path | None = None
    _counts: Counter = field(default_factory=Counter)

    def stamp(self, source: Source) -> str:
        """Return a record's `made_from`."""
        boxes = None if source.boxes is None else source.boxes.tolist()
        parts = self.identity, signature(source.path), boxes, source.labels, source.scores
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]

    def resume(self, path: Path, sources: Sequence[Source]) -> None:
        """Count the file's graphs and, once all prove to be this job's, trim off the rest."""
        by_key = {(source.image_id, source.file_name): source for source in sources}
        for record, _ in read_finished(path) if comm.is_main_process() else ():
            source = by_key.get(key := (record.image_id, record.file_name or ""))
            if source is None:
                raise InputError(
                    f"{path} has a graph for {record.file_name}, which this job would not make. "
                    "Resume with the inputs that the job began with."
                )
            if not self._counts[key] and record.made_from not in (None, self.stamp(source)):
                raise InputError(
                    f"{path}: its graph of {record.file_name} was made by another model, with "
                    "other options, or from another file. Resume with those, or pass --overwrite."
                )
            self._counts[key] += 1
        if comm.is_main_process():
            keep_finished(path)
        self.earlier, self._counts = path, comm.all_gather(self._counts)[0]

    def finished(self, source: Source) -> int:
        return self._counts[source.image_id, source.file_name]

    def records(self, source: Source | None = None) -> Iterator[dict[str, Any]]:
        """Yield the finished graphs of one source, or of all."""
        records = read_graph_records(self.earlier) if self.earlier else iter(())
        if source is None:
            return records
        return islice(
            (x for x in records if x["file_name"] == source.file_name), self.finished(source)
        )
