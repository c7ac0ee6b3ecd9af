"""Run a job in one process or many."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from detectron2.engine import launch as launch_on_gpus
from detectron2.utils import comm
from torch.multiprocessing.spawn import ProcessExitedException, spawn

from sgg_d2.errors import InputError, exit_status
from sgg_d2.registry import load_plugins


def launch(
    job: Callable[[], object],
    device: str,
    num_processes: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    plugins: Sequence[Path] = (),
) -> None:
    """Run `job` in `num_processes` on each machine. An error in one ends them all."""
    job = partial(_after_plugins, plugins, job)
    if num_processes * num_machines <= 1:
        job()
        return
    try:
        if device != "cpu":
            if num_processes > torch.cuda.device_count():
                raise InputError(
                    f"--num-gpus is {num_processes}, but torch finds {torch.cuda.device_count()}."
                )
            launch_on_gpus(_worker, num_processes, num_machines, machine_rank, dist_url, (job,))
        elif num_machines > 1:
            raise InputError("CPU processes must be on one machine. Drop --num-machines.")
        else:
            with tempfile.TemporaryDirectory() as folder:
                url = Path(folder, "rendezvous").as_uri()
                spawn(_cpu_worker, (job, num_processes, url), num_processes)
    except ProcessExitedException as error:  # the worker has said why
        sys.exit(error.exit_code if error.exit_code > 0 else 1)


def _after_plugins(plugins: Sequence[Path], job: Callable[[], object]) -> object:
    load_plugins(plugins)
    return job()


def _worker(job: Callable[[], object]) -> None:
    if status := exit_status(job):
        sys.exit(status)


def _cpu_worker(rank: int, job: Callable[[], object], world_size: int, url: str) -> None:
    """What detectron2's launcher does, without its insistence on CUDA."""
    dist.init_process_group("gloo", init_method=url, world_size=world_size, rank=rank)
    comm._LOCAL_PROCESS_GROUP = dist.group.WORLD
    torch.set_num_threads(max(1, torch.get_num_threads() // world_size))
    _worker(job)
    comm.synchronize()
    dist.destroy_process_group()
