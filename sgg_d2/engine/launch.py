"""Run a job in one process or many: started here, as detectron2 does, or by torchrun.

detectron2's own launcher insists on CUDA, and would not pass a cluster's signal on.
"""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch.multiprocessing.spawn import ProcessExitedException, spawn

from sgg_d2.errors import InputError, exit_status
from sgg_d2.registry import load_plugins
from sgg_d2.stopping import on_signal

Job = Callable[[], object]


@dataclass(frozen=True)
class _Cluster:
    device: str
    per_machine: int
    size: int
    url: str

    def run(self, job: Job, rank: int) -> object:
        local_rank, on_gpu = rank % self.per_machine, self.device != "cpu"
        if on_gpu and self.per_machine > (found := torch.cuda.device_count()):
            raise InputError(
                f"{self.per_machine} processes need a GPU each, but there are {found}."
            )
        if on_gpu:
            torch.cuda.set_device(local_rank)
        try:
            backend = "nccl" if on_gpu else "gloo"
            with on_signal(None):  # Python's handlers can't run while it waits for the others
                dist.init_process_group(backend, self.url, world_size=self.size, rank=rank)
            comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(self.per_machine)[0]
            status = job()
            comm.synchronize()
        except RuntimeError as error:
            if not (isinstance(error, dist.DistError) or "gloo" in str(error)):
                raise
            raise ConnectionError(
                f"process {rank} has lost the others, whose output says why. Check --dist-url, or "
                f"continue with --resume. ({str(error).partition(chr(10))[0]})"
            ) from None
        dist.destroy_process_group()
        return status


def launch(
    job: Job,
    device: str,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    plugin: Sequence[Path] = (),
) -> object:
    """Run `job` in `num_gpus` processes a machine, and return its status. One's error ends all."""
    job = partial(_after_plugins, plugin, job)
    size = num_gpus * num_machines
    if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if size > 1:
            raise InputError("torchrun has started the processes. Drop --num-gpus and the like.")
        per_machine, size = (
            int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
            int(os.environ["WORLD_SIZE"]),
        )
        return _Cluster(device, per_machine, size, "env://").run(job, int(os.environ["RANK"]))
    if not 0 <= machine_rank < num_machines:
        raise InputError(f"--machine-rank counts from 0 to {num_machines - 1}, not {machine_rank}.")
    if size == 1:
        return job()
    if not (dist_url.startswith(("tcp://", "file://")) or (dist_url, num_machines) == ("auto", 1)):
        raise InputError("--dist-url must be tcp://HOST:PORT of machine 0, the same on all.")
    with tempfile.TemporaryDirectory() as folder:
        url = Path(folder, "rendezvous").as_uri() if dist_url == "auto" else dist_url
        return _spawn(job, _Cluster(device, num_gpus, size, url), machine_rank * num_gpus)


def _after_plugins(plugins: Sequence[Path], job: Job) -> object:
    load_plugins(plugins)
    return job()


def _spawn(job: Job, cluster: _Cluster, first_rank: int) -> int:
    def pass_on(number: int) -> None:
        for pid in workers.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    workers = spawn(_worker, (job, cluster, first_rank), cluster.per_machine, join=False)
    try:
        with on_signal(pass_on):
            while not workers.join():
                pass
    except ProcessExitedException as error:  # the worker has said why
        return error.exit_code if error.exit_code > 0 else 128 - error.exit_code
    return 0


def _worker(local_rank: int, job: Job, cluster: _Cluster, first_rank: int) -> None:
    # An orphan would write on beside the job that resumes it.
    torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGKILL)  # type: ignore[attr-defined]
    torch.set_num_threads(max(1, torch.get_num_threads() // cluster.per_machine))
    status = exit_status(partial(cluster.run, job, first_rank + local_rank))
    # Once multiprocessing has tidied up, leave before the interpreter is taken apart: a thread of
    # gloo's that wakes then aborts the process, and its status is lost.
    Finalize(None, _leave, (status,), exitpriority=-sys.maxsize)
    sys.exit(status)


def _leave(status: int) -> None:
    sys.stdout.flush()
    os._exit(status)
