"""Everything goes to the run's log file; the console gets progress and results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm

from sgg_d2.errors import InputError

_LOGGERS = ("sgg_d2", "detectron2", "fvcore")
_PROGRESS = ("sgg_d2", "detectron2.utils.events")


def _is_for_console(record: logging.LogRecord) -> bool:
    return record.name.startswith(_PROGRESS) or str(record.msg).startswith("Inference done")


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    rank = comm.get_rank()
    file = logging.FileHandler(
        folder / (f"log.rank{rank}.txt" if rank else "log.txt"), "a", "utf-8"
    )
    file.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
    console = logging.StreamHandler(sys.stdout)
    console.addFilter(lambda record: rank == 0 and _is_for_console(record))

    loggers = [logging.getLogger(name) for name in _LOGGERS]
    before = [(logger.level, logger.propagate, logger.handlers) for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.propagate, logger.handlers = False, [file, console]
    # On a full disk, each line would print a traceback, and the next checkpoint says it better.
    file.handleError = lambda record: None  # type: ignore[method-assign]
    try:
        comm.synchronize()
        if not all(comm.all_gather((folder / "log.txt").exists())):
            raise InputError(f"{folder} must be one folder, which every machine can see.")
        yield
    finally:
        for logger, (level, propagate, handlers) in zip(loggers, before, strict=True):
            logger.setLevel(level)
            logger.propagate, logger.handlers = propagate, handlers
        with suppress(OSError):
            file.close()
