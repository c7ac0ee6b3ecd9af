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

# The official code's float32 yardsticks on a CPU, and its evaluator's argsorts, as docs/speed.md
# reports them.
OFFICIAL = {
    ("sgdet", "VG/hp_motifs"): 20.1,
    ("sgdet", "VG/penet"): 19.6,
    ("predcls", "VG/hp_motifs"): 5.22,
    ("predcls", "VG/penet"): 1.76,
    ("train-predcls", "VG/hp_motifs"): 12.8,
    ("train-predcls", "VG/penet"): 5.80,
    ("evaluation", None): 5.55,
}
OFFICIAL_OBJECTS = 12
COLUMNS = """
    job config precision objects seconds yardsticks times_official peak_gb peak_gpu_gb
    share_of_matrix_rate images_per_second load_seconds argsorts kb_per_image
"""


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        configs: by the name to show.
        objects: how many boxes are given, or annotated in training.
        overrides: those that the user has applied to the configs.
    """

    configs: dict[str, CfgNode]
    precisions: Sequence[str]
    objects: int
    repeats: int
    compile: bool = False
    plugins: Sequence[Path] = ()
    overrides: Sequence[str] = ()

    def run(self, names: Sequence[str], report: Callable[[Result], None]) -> Result:
        """Return the machine, its yardstick and a row per job, each also reported as it ends."""
        load_plugins(self.plugins)
        for name, cfg in self.configs.items():
            check_settings(cfg)
            if not cfg.MODEL.RELATION_ON:
                raise InputError(f"{name} is a detector alone. Choose a config with relations.")
        cfg = next(iter(self.configs.values()))
        on_cpu, batch_size = cfg.MODEL.DEVICE == "cpu", cfg.SOLVER.IMS_PER_BATCH
        # No timed step repeats a photo, whose texts would be cached. A GPU gets mixed shapes.
        count, sizes = (
            max(32, (self.repeats + 9) * batch_size),
            1 if on_cpu else len(workloads.SIZES),
        )
        images = [workloads.labelled_image(n, self.objects, sizes) for n in range(count)]
        with tempfile.TemporaryDirectory() as folder:
            job = Job(cfg, Path(folder), "fp32", images, self.repeats, self.compile)
            workloads.write_dataset(job.scratch / "data", images)
            rulers, rows = [self._yardstick(job)], []
            for row in self._rows(names, job):
                rows.append(row)
                report(row)
            rulers.append(self._yardstick(job))  # a shared machine's pace drifts
        # Other work can only slow a ruler, which would flatter us, so each keeps its best.
        ruler = {k: (min if k == "seconds" else max)(each[k] for each in rulers) for k in rulers[0]}
        for row in rows:
            row["yardsticks"] = row["seconds"] / ruler["seconds"]
            if "flops" in row:
                rate = 1e-9 * row["flops"] / row["seconds"]
                row["share_of_matrix_rate"] = rate / ruler[f"{row['precision']}_gflops"]
            if on_cpu and not self.overrides:
                self._compare(row)
        machine = {
            "device": platform.machine()
            if on_cpu
            else torch.cuda.get_device_name(cfg.MODEL.DEVICE),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }
        settings = {
            key: getattr(self, key) for key in ("objects", "repeats", "compile", "overrides")
        }
        return {"machine": machine, "settings": settings, "yardstick": ruler, "jobs": rows}

    def _compare(self, row: Result) -> None:
        official = OFFICIAL.get((row["job"], row.get("config")))
        if official and (self.objects == OFFICIAL_OBJECTS or row["job"] in ("sgdet", "evaluation")):
            row["times_official"] = (
                official / row["argsorts" if "argsorts" in row else "yardsticks"]
            )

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
            ruler = self._apart(jobs.yardstick, job)
        for precision in self.precisions:
            ruler |= self._apart(jobs.matrix_rate, replace(job, precision=precision))
        return ruler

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
    keys = [key for key in COLUMNS.split() if any(key in row for row in rows)]
    headers = [key.replace("_", "\n") for key in keys]
    table = tabulate([[row.get(key) for key in keys] for row in rows], headers, floatfmt=".3g")
    machine = ", ".join(f"{key} {value}" for key, value in result["machine"].items())
    rates = [f"{rate:.0f} GFLOP/s in {key[:4]}" for key, rate in ruler.items() if key != "seconds"]
    summary = f"One yardstick is {ruler['seconds']:.3g} s. Matrix rate: {', '.join(rates)}."
    return f"\n{machine}\n{summary}\n{table}"
