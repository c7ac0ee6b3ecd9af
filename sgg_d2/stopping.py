"""Stop cleanly on Ctrl-C, and on the SIGTERM with which a cluster takes its machine back."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int):
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.status = 128 + number


@contextmanager
def on_signal(act: Callable[[int], Any] | None) -> Iterator[None]:
    """Call `act` with each signal that the process does not ignore. Without one, they kill it."""
    is_main = threading.current_thread() is threading.main_thread()
    heeded = [n for n in SIGNALS if is_main and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    own: Any = signal.SIG_DFL if act is None else lambda number, _: act(number)
    before = {number: signal.signal(number, own) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def stop_now(number: int) -> None:
    # A cluster signals every process, and a launcher then passes its own signal on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Stopped(number)


def leave_stopping_to_parent(worker_id: int) -> None:
    """Keep a loader's worker alive through a cluster's signal, so that its parent can save."""
    if sys.platform != "linux":
        return

    def wait() -> None:
        while signal.sigwaitinfo(SIGNALS).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    threading.Thread(target=wait, daemon=True).start()
