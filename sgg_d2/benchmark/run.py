"""Run the jobs, and lay out their results."""

import os
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import torch
from detectron2.config import CfgNode
from tabulate import tabulate

from sgg_d2.benchmark import jobs, workloads
from sgg_d2.benchmark.jobs import Job, Result
from sgg_d2.engine.checks import check_settings
from sgg_d2.errors import InputError
from sgg_d2.registry import load_plugins

PHOTOS = 32


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        configs: by the name to show.
        objects: how many boxes are given, or annotated in training.
    """

    configs: dict[str, CfgNode]
    precisions: Sequence[str]
    objects: int
    repeats: int
    compile: bool = False
    plugins: Sequence[Path] = ()

    def run(self, names: Sequence[str], report: Callable[[Result], None]) -> Result:
        """Return the machine, its yardstick and a row per job, each also reported as it ends."""
        load_plugins(self.plugins)
        for name, cfg in self.configs.items():
            check_settings(cfg)
            if not cfg.MODEL.RELATION_ON:
                raise InputError(f"{name} is a detector alone. Choose a config with relations.")
        cfg = next(iter(self.configs.values()))
        with tempfile.TemporaryDirectory() as folder:
            job = Job(cfg, Path(folder), "fp32", self.objects, self.repeats, self.compile)
            workloads.write_dataset(job.scratch / "data", PHOTOS, self.objects)
            rulers, rows = [self._yardstick(job)], []
            for row in self._rows(names, job):
                rows.append(row)
                report(row)
            rulers.append(self._yardstick(job))  # a shared machine's pace drifts
        ruler = {key: (rulers[0][key] + rulers[1][key]) / 2 for key in rulers[0]}
        for row in rows:
            row["yardsticks"] = row["seconds"] / ruler["seconds"]
            if "flops" in row:
                rate = 1e-9 * row["flops"] / row["seconds"]
                row["share_of_matrix_rate"] = rate / ruler[f"{row['precision']}_gflops"]
        on_cpu = cfg.MODEL.DEVICE == "cpu"
        machine = {
            "device": platform.machine()
            if on_cpu
            else torch.cuda.get_device_name(cfg.MODEL.DEVICE),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }
        return {"machine": machine, "yardstick": ruler, "jobs": rows}

    def _rows(self, names: Sequence[str], job: Job) -> Iterator[Result]:
        for name in names:
            if name in ("evaluation", "loading"):
                yield {"job": name} | self._apart(getattr(jobs, name), job)
                continue
            is_training, task = name.startswith("train-"), name.removeprefix("train-")
            for config, cfg in self.configs.items():
                own = replace(job, cfg=cfg.clone())
                own.cfg.MODEL.RELATION.TASK = task
                if not is_training:
                    self._apart(jobs.write_bundle, own)
                for precision in self.precisions:
                    timed = jobs.training if is_training else jobs.inference
                    result = self._apart(timed, replace(own, precision=precision))
                    yield {"job": name, "config": config, "precision": precision} | result

    def _yardstick(self, job: Job) -> Result:
        with patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="0"):  # torch's default
            stock = self._apart(jobs.yardstick, job)
        return stock | self._apart(jobs.matrix_rates, job)

    def _apart(self, function: Callable[[Job], Result], job: Job) -> Result:
        with ProcessPoolExecutor(1, get_context("spawn"), load_plugins, (self.plugins,)) as pool:
            try:
                return pool.submit(function, job).result()
            except BrokenProcessPool:
                raise InputError(
                    f"the {function.__name__} job was killed, most likely for want of memory. Try "
                    "fewer --objects, or a smaller SOLVER.IMS_PER_BATCH."
                ) from None


def format_row(row: Result) -> str:
    title = " ".join(row[key] for key in ("job", "config", "precision") if key in row)
    stages = ", ".join(
        f"{name} {1000 * taken:.0f}" for name, taken in row.get("stages", {}).items()
    )
    return f"{title}: {1000 * row['seconds']:.4g} ms" + (f" ({stages})" if stages else "")


def format_result(result: Result) -> str:
    ruler, rows = result["yardstick"], result["jobs"]
    keys = ["job", "config", "precision", "objects", "seconds", "yardsticks", "peak_gb"]
    keys += ["peak_gpu_gb", "share_of_matrix_rate", "images_per_second", "load_seconds"]
    keys = [key for key in [*keys, "argsorts", "kb_per_image"] if any(key in row for row in rows)]
    headers = [key.replace("_", "\n") for key in keys]
    table = tabulate([[row.get(key) for key in keys] for row in rows], headers, floatfmt=".3g")
    machine = ", ".join(f"{key} {value}" for key, value in result["machine"].items())
    return (
        f"\n{machine}\nOne yardstick is {ruler['seconds']:.3g} s. Matrix rate: "
        f"{ruler['fp32_gflops']:.0f} GFLOP/s in fp32, {ruler['bf16_gflops']:.0f} in bf16.\n{table}"
    )
