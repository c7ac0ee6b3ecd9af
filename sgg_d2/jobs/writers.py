"""Where a job's results go. Each writer is a context manager that gives a function to call."""

import csv
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sgg_d2.engine.photo_graph import draw_highlights
from sgg_d2.errors import InputError
from sgg_d2.formats import graph_files
from sgg_d2.formats.images import write_png
from sgg_d2.formats.lines import packed
from sgg_d2.formats.predictions import check_record_size, encode_record
from sgg_d2.formats.video import VideoWriter
from sgg_d2.jobs.progress import Progress
from sgg_d2.jobs.results import Failure, Result
from sgg_d2.outputs import appending, replacing, write_text

Writer = Callable[[Result | Failure], None]


@contextmanager
def lines(path: Path, progress: Progress, *, scores: bool) -> Iterator[Writer]:
    def write(result: Result | Failure) -> None:
        if isinstance(result, Failure):
            record = result.to_dict()
        elif result.is_new:
            rows, columns = result.graph.predicate_scores.shape
            check_record_size(rows, columns * scores, result.source.path)
            record = result.graph.to_dict(scores=scores)
            record["made_from"] = progress.stamp(result.source)
        else:
            return
        append(packed(encode_record(record), path))

    with appending(path, fresh=progress.earlier is None) as append:
        yield write


@contextmanager
def table(path: Path, progress: Progress) -> Iterator[Writer]:
    """Write the relations of the finished graphs, and then of each result."""

    def encoded(rows: Iterable[Iterable[Any]]) -> bytes:
        csv.writer(text := StringIO()).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")

    def write(result: Result | Failure) -> None:
        if isinstance(result, Result) and result.is_new:
            append(encoded(graph_files.to_rows(result.graph.to_dict())))

    earlier = map(encoded, map(graph_files.to_rows, progress.records()))
    start = BOM_UTF8 + encoded([graph_files.COLUMNS]) + next(earlier, b"")  # Excel needs the mark
    if progress.earlier and path.is_file():
        with path.open("rb") as old:
            if not start.startswith(old.read(len(start))):
                raise InputError(f"{path} is not this job's table. Choose another --csv.")
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(chain([start], earlier))
    with appending(path, fresh=False) as append:
        yield write


@contextmanager
def terminal() -> Iterator[Writer]:
    def write(result: Result | Failure) -> None:
        if isinstance(result, Result) and result.is_new:
            graph = result.graph.highlights()
            when = "" if graph.frame is None else f", frame {graph.frame} ({graph.time:.2f} s)"
            rows = zip(graph.scores.tolist(), graph.describe(), strict=True)
            alone = graph_files.printable(
                f"no relations; found {', '.join(graph.labels) or 'nothing'}"
            )
            body = [f"  {score:.2f}  {line}" for score, line in rows] or [f"  {alone}"]
            tqdm.write("\n".join([graph_files.printable(result.source.file_name) + when, *body]))

    yield write


@contextmanager
def node_links(folder: Path, kind: str) -> Iterator[Writer]:
    """Write each graph's highlights as a "dot" or an "svg" file."""

    def write(result: Result | Failure) -> None:
        if isinstance(result, Result):
            graph = result.graph.highlights()
            path = result.source.output(folder, f".{kind}", graph.frame)
            write_text(path, graph.to_dot() if kind == "dot" else graph.to_svg())

    yield write


@contextmanager
def drawings(folder: Path, *, is_live: bool) -> Iterator[Writer]:
    """Draw photos as PNG files, and videos as MP4 files, which take their names once whole."""
    videos: dict[Path, VideoWriter] = {}  # at most one
    closing = ExitStack()

    def write(result: Result | Failure) -> None:
        if (path := result.source.drawing(folder)) not in videos:
            videos.clear()
            closing.close()
        if isinstance(result, Failure) or result.rgb is None:
            return
        # A node-link graph would change the picture's size, and its layout, with every frame.
        graph = result.graph
        picture = draw_highlights(graph, result.rgb, node_link=graph.time is None)
        if graph.time is None:
            write_png(path, picture)
            return
        if path not in videos:
            videos[path] = VideoWriter(closing.enter_context(replacing(path)))
            closing.callback(videos[path].close)
        videos[path].write(picture, graph.time)

    with closing:
        try:
            yield write
        except KeyboardInterrupt:  # which is how a camera's video ends
            if is_live:
                closing.close()
            raise
