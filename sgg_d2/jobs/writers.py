"""Where a job's results go. Each writer is a context manager that gives a function to call."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from sgg_d2.engine.photo_graph import draw_highlights
from sgg_d2.formats import graph_files
from sgg_d2.formats.predictions import open_lines, write_record
from sgg_d2.formats.video import VideoWriter
from sgg_d2.jobs.results import Failure, Result

Writer = Callable[[Result | Failure], None]


@contextmanager
def lines(path: Path, *, append: bool, scores: bool) -> Iterator[Writer]:
    def write(result: Result | Failure) -> None:
        if isinstance(result, Failure):
            write_record(file, result.to_dict())
        elif result.is_new:
            write_record(file, result.graph.to_dict(scores=scores))

    path.parent.mkdir(parents=True, exist_ok=True)
    with open_lines(path, "a" if append else "w") as file:
        yield write


@contextmanager
def table(path: Path, earlier: Iterable[dict[str, Any]]) -> Iterator[Writer]:
    """Write the relations of the `earlier` records, and then of each result."""

    def write(result: Result | Failure) -> None:
        if isinstance(result, Result) and result.is_new:
            rows.writerows(graph_files.to_rows(result.graph.to_dict()))

    path.parent.mkdir(parents=True, exist_ok=True)
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(graph_files.COLUMNS)
        for record in earlier:
            rows.writerows(graph_files.to_rows(record))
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
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(graph.to_dot() if kind == "dot" else graph.to_svg(), encoding="utf-8")

    yield write


@contextmanager
def drawings(folder: Path) -> Iterator[Writer]:
    """Draw photos as PNG files, and videos as MP4 files, which take their names when closed."""
    videos: dict[Path, VideoWriter] = {}  # at most one

    def close() -> None:
        while videos:
            path, video = videos.popitem()
            video.close()
            _partial(path).replace(path)

    def write(result: Result | Failure) -> None:
        if (path := result.source.drawing(folder)) not in videos:
            close()
        if isinstance(result, Failure):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        # A node-link graph would change the picture's size, and its layout, with every frame.
        graph = result.graph
        picture = draw_highlights(graph, result.rgb, node_link=graph.time is None)
        if graph.time is None:
            Image.fromarray(picture).save(path, compress_level=1)
            return
        if path not in videos:
            videos[path] = VideoWriter(_partial(path))
        videos[path].write(picture, graph.time)

    try:
        yield write
    finally:
        close()


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")
