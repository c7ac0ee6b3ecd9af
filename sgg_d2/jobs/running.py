"""A whole prediction job: refuse what would be lost, resume, share out the work, and write."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from detectron2.utils import comm
from tqdm import tqdm

from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.engine.streaming import default_batch_size
from sgg_d2.errors import InputError
from sgg_d2.formats.sources import Source
from sgg_d2.jobs import writers
from sgg_d2.jobs.progress import Progress
from sgg_d2.jobs.results import Failure, Job, Result, gathered
from sgg_d2.outputs import refuse_existing, refuse_shared


@dataclass(frozen=True)
class Outputs:
    """What to write, under the names of `sgg-d2 predict`'s flags."""

    output: Path | None
    scores: bool
    csv: Path | None
    draw: Path | None
    dot: Path | None
    svg: Path | None
    quiet: bool
    resume: bool
    overwrite: bool

    def files(self, source: Source) -> Iterator[Path]:
        """Yield what is written of one source; of a video's numbered files, the first."""
        if self.draw:
            yield source.drawing(self.draw)
        for folder, suffix in ((self.dot, ".dot"), (self.svg, ".svg")):
            if folder:
                yield source.output(folder, suffix, 0 if source.has_frames else None)

    def open(
        self, stack: ExitStack, progress: Progress, is_live: bool
    ) -> list[list[writers.Writer]]:
        """Return the writers of each rank's own results, and those of all results on the first.

        The record is opened first and written last, since a resumed job goes by it.
        """
        own = [
            self.draw and writers.drawings(self.draw, is_live=is_live),
            self.dot and writers.node_links(self.dot, "dot"),
            self.svg and writers.node_links(self.svg, "svg"),
        ]
        shared = [
            self.csv and writers.table(self.csv, progress),
            not self.quiet and writers.terminal(),
            self.output and writers.lines(self.output, progress, scores=self.scores),
        ]
        groups = own, shared if comm.is_main_process() else []
        return [[stack.enter_context(x) for x in group[::-1] if x][::-1] for group in groups]


def run_job(
    predictor: SceneGraphPredictor,
    sources: Sequence[Source],
    outputs: Outputs,
    *,
    batch_size: int | None,
    every: int,
) -> int:
    """Return how many inputs failed. Only the first rank counts them."""
    is_live = any(source.camera is not None for source in sources)
    progress = Progress([*predictor.identity(), outputs.scores, every])
    _start(sources, outputs, progress, is_live)
    job = Job(
        predictor,
        batch_size or default_batch_size(predictor.model.device),
        every,
        outputs.draw is not None,
        progress,
        needs_replay=lambda source: not all(path.exists() for path in outputs.files(source)),
    )
    pending, graphs, failures = job.pending(sources), 0, 0
    comm.synchronize()  # so that no rank has yet written what another's list depends on
    total = None if any(source.has_frames for source in pending) else len(pending)
    hidden = None if comm.is_main_process() else True  # None: unless there is a terminal
    # A camera runs until it is stopped, which is then no fault.
    with suppress(*[KeyboardInterrupt] * is_live), ExitStack() as stack:
        own, shared = outputs.open(stack, progress, is_live)
        results = gathered(_write(result, own) for result in job.run(pending))
        for result in tqdm(results, "Predicting", total, unit="graph", disable=hidden):
            _write(result, shared)
            if isinstance(result, Failure):
                tqdm.write(result.message, file=sys.stderr)
                failures += 1
            else:
                graphs += result.is_new
    if outputs.output and comm.is_main_process():
        print(f"Wrote {graphs} graph(s) to {outputs.output}; {failures} input(s) failed.")
    return failures


def _start(sources: Sequence[Source], outputs: Outputs, progress: Progress, is_live: bool) -> None:
    files = [path for source in sources for path in outputs.files(source)]
    refuse_shared(files, "Give them different file names.")
    resumes = outputs.resume and outputs.output is not None and outputs.output.exists()
    if not (resumes or outputs.overwrite):
        refuse_existing(files, "Choose another folder, or pass --overwrite.")
    if comm.all_gather(resumes)[0] and outputs.output:  # by when every rank has made its checks
        if is_live:
            raise InputError("a camera can't be resumed. Choose another --output.")
        progress.resume(outputs.output, sources)


def _write(result: Result | Failure, group: list[writers.Writer]) -> Result | Failure:
    for write in group:
        write(result)
    return result
