"""Keep a GPU fed: read ahead in threads, and hand over a few photos at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch

S = TypeVar("S")
T = TypeVar("T")

GPU_BATCH = 8
READERS = 8


def default_batch_size(device: torch.device | str) -> int:
    """One photo is work enough for a CPU."""
    return 1 if torch.device(device).type == "cpu" else GPU_BATCH


def in_batches(load: Callable[[S], T], items: Iterable[S], size: int) -> Iterator[list[T]]:
    """Yield `size` loaded items at a time, in order. Above 1, the next ones load meanwhile."""
    loaded = map(load, items) if size == 1 else _read_ahead(load, items, 2 * size)
    while batch := list(islice(loaded, size)):
        yield batch


def _read_ahead(load: Callable[[S], T], items: Iterable[S], count: int) -> Iterator[T]:
    # Executor.map would take every item at once, and so hold every photo.
    with ThreadPoolExecutor(READERS) as pool:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
