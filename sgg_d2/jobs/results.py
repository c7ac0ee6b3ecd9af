"""Run a job's photos and videos, holding only a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
from detectron2.utils import comm

from sgg_d2.engine.photo_graph import shrunk
from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.engine.streaming import in_batches
from sgg_d2.errors import InputError
from sgg_d2.formats.predictions import FORMAT_VERSION
from sgg_d2.formats.sources import Source
from sgg_d2.formats.video import Frame
from sgg_d2.jobs.progress import Progress
from sgg_d2.jobs.tracking import Tracker
from sgg_d2.structures import SceneGraph

DRAWN_SIDE = 2000  # no drawing shows a photo larger


@dataclass(frozen=True)
class Result:
    """The graph of a photo or frame. One that is not `is_new` is in the output already."""

    source: Source
    graph: SceneGraph
    rgb: np.ndarray | None  # for drawing, perhaps shrunk
    is_new: bool = True


@dataclass(frozen=True)
class Failure:
    source: Source
    message: str

    def to_dict(self) -> dict[str, Any]:
        image_id = {} if self.source.image_id is None else {"image_id": self.source.image_id}
        fields = {"file_name": self.source.file_name, "error": self.message}
        return image_id | fields | {"format_version": FORMAT_VERSION}


def gathered(results: Iterator[Result | Failure]) -> Iterator[Result | Failure]:
    """Run every rank's results to their end, and yield them all on the first, rank by rank."""
    while True:
        own = next(results, None)
        if not any(comm.all_gather(own is not None)):
            return
        light = replace(own, rgb=None) if isinstance(own, Result) else own
        yield from filter(None, comm.gather(light))


@dataclass(frozen=True)
class Job:
    """
    Attributes:
        every: of a video's frames, each such one is run.
        needs_replay: whether a source lacks a drawing or the like, although it may have its graphs.
    """

    predictor: SceneGraphPredictor
    batch_size: int
    every: int
    draws: bool
    progress: Progress
    needs_replay: Callable[[Source], bool]

    def pending(self, sources: Iterable[Source]) -> list[Source]:
        return [
            x
            for x in sources
            if x.has_frames or not self.progress.finished(x) or self.needs_replay(x)
        ]

    def run(self, pending: list[Source]) -> Iterator[Result | Failure]:
        """Run this rank's share."""
        own = pending[comm.get_rank() :: comm.get_world_size()]
        for has_frames, group in groupby(own, lambda source: source.has_frames):
            if has_frames:
                for source in group:
                    yield from self._video(source)
            else:
                yield from self._photos(group)

    def _drawn(self, rgb: np.ndarray) -> np.ndarray | None:
        return shrunk(rgb, DRAWN_SIDE) if self.draws else None

    def _prepare(self, rgb: np.ndarray, *given: Any) -> dict[str, Any]:
        inputs = self.predictor.prepare(rgb[:, :, ::-1], *given, preview=False)
        return inputs | {"rgb": self._drawn(rgb)}

    def _photos(self, sources: Iterable[Source]) -> Iterator[Result | Failure]:
        def load(source: Source) -> tuple[Source, dict[str, Any] | Failure]:
            try:
                rgb = source.read()
            except InputError as error:
                return source, Failure(source, str(error))
            return source, self._prepare(rgb, source.boxes, source.labels, source.scores)

        for batch in in_batches(load, sources, self.batch_size):
            graphs = iter(self.predictor.run([x for _, x in batch if not isinstance(x, Failure)]))
            for source, inputs in batch:
                if isinstance(inputs, Failure):
                    yield inputs
                    continue
                graph = replace(next(graphs), file_name=source.file_name, image_id=source.image_id)
                yield Result(source, graph, inputs["rgb"], not self.progress.finished(source))

    def _video(self, source: Source) -> Iterator[Result | Failure]:
        done, track, failures = self.progress.finished(source), Tracker(), list[Failure]()

        def read() -> Iterator[Frame]:
            try:
                yield from source.frames(self.every)
            except InputError as error:  # kept for later, so that the frames read ahead still run
                failures.append(Failure(source, str(error)))

        if done and not self.needs_replay(source) and not next(islice(read(), done, None), None):
            yield from failures
            return
        frames = read()
        # The tracker goes through the finished frames again, so that the ids carry on.
        for record, frame in zip(self.progress.records(source), frames, strict=False):
            graph = track(SceneGraph.from_dict(record))
            yield Result(source, graph, self._drawn(frame.rgb), is_new=False)

        def load(frame: Frame) -> tuple[Frame, dict[str, Any]]:
            return frame, self._prepare(frame.rgb)

        # Waiting for a batch would put a camera's graphs behind the scene.
        for batch in in_batches(load, frames, self.batch_size if source.camera is None else 1):
            graphs = self.predictor.run([inputs for _, inputs in batch])
            for (frame, inputs), graph in zip(batch, graphs, strict=True):
                graph = replace(
                    graph, file_name=source.file_name, frame=frame.number, time=frame.time
                )
                yield Result(source, track(graph), inputs["rgb"])
        yield from failures
