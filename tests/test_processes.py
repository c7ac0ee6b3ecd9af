"""Several CPU processes on loopback: on one machine, as two machines, and under torchrun."""

import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from itertools import islice

import pytest
import torch
from detectron2.utils import comm
from helpers import numbers, read_json, read_lines, start, status, write_json

from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.cli import main, train_net
from sgg_d2.data.order import BatchOrder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def two_machines(*commands):
    flags = ["--num-machines=2", f"--dist-url=tcp://127.0.0.1:{free_port()}"]
    return [start(*x, *flags, f"--machine-rank={rank}") for rank, x in enumerate(commands)]


@pytest.fixture(scope="module")
def sparse_data(data, tmp_path_factory):
    """Two training images, of which one has no object: so one of two ranks never has a pair."""
    root = shutil.copytree(data, tmp_path_factory.mktemp("sparse") / "data")
    content = read_json(root / "train.json")
    content["images"] = content["images"][:2]
    for key in ("annotations", "rel_annotations"):
        content[key] = [x for x in content[key] if x["image_id"] == content["images"][0]["id"]]
    write_json(root / "train.json", content)
    return root


def test_two_processes_stop_resume_as_two_machines_and_score_like_one(
    sparse_data, tiny, tmp_path, monkeypatch
):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):  # the three ways would choose differently
        monkeypatch.setenv(name, "1")

    def command(run):
        settings = "DATALOADER.FILTER_EMPTY_ANNOTATIONS False  TEST.EVAL_PERIOD 25"
        flags = [f"--data={sparse_data}", f"--output={run}", "--config=demo/shapes+hp", "--resume"]
        small = ["MODEL.TIMM.NAME", "test_resnet", "SOLVER.DETECTOR.ITER_FACTOR", "0.01"]
        return ["train", *flags, "--task=predcls", *tiny, *settings.split(), *small, *steps]

    run, whole, steps = tmp_path / "run", tmp_path / "whole", ["SOLVER.MAX_ITER", "50"]
    launcher, curves = start(*command(run), "--num-gpus=2"), run / "metrics.json"
    while launcher.is_alive() and not (curves.exists() and curves.read_text()):
        time.sleep(0.01)
    launcher.terminate()
    assert status(launcher) == 143
    assert 19 <= read_checkpoint(run / (run / "last_checkpoint").read_text())["iteration"] < 49
    assert [status(each) for each in two_machines(command(run), command(run))] == [0, 0]

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run([*torchrun, *loopback, "-m", "sgg_d2", *command(whole)], check=True, timeout=200)
    torch.testing.assert_close(*(read_checkpoint(x / "model")["model"] for x in (run, whole)))

    assert train_net.main([f"--config-file={run / 'config.yaml'}", "--eval-only"]) == 0
    for split, count in (("val", 3), ("test", 7)):
        name = f"{split}_metrics.json"
        assert read_json(run / name)["protocol"]["images"] == count
        assert numbers(run / "evaluation" / name) == pytest.approx(numbers(run / name))


def test_an_error_on_one_machine_ends_both(data, tiny, tmp_path):
    """Even if a worker would abort on its way out, as gloo's threads now and then make it."""
    (plugin := tmp_path / "aborts.py").write_text(
        "import multiprocessing, os, sys\n"
        "class Abort:\n"
        "    def __del__(self, abort=os.abort): abort()\n"
        "if multiprocessing.current_process().name.startswith('Spawn'): sys.last_words = Abort()\n"
    )
    flags = [f"--output={tmp_path / 'run'}", "--config=demo/shapes", f"--plugin={plugin}"]
    command = ["train", *flags, *tiny]
    machines = two_machines([*command, f"--data={data}"], [*command, f"--data={tmp_path}"])
    assert [status(each) for each in machines] == [2, 2]


def test_two_processes_write_the_records_of_one(sgdet_run, data, tmp_path):
    folder = shutil.copytree(data / "images", tmp_path / "photos")
    (folder / "train_0003.png").write_bytes(b"")
    command = ["predict", str(folder), f"--model={sgdet_run / 'model'}", "--precision=fp32"]
    assert main([*command, f"--output={tmp_path / 'one.jsonl'}"]) == 1
    one = read_lines(tmp_path / "one.jsonl")
    (tmp_path / "two.jsonl").write_text(
        (tmp_path / "one.jsonl").read_text().partition("\n")[0] + "\n"
    )
    flags = [f"--output={tmp_path / 'two.jsonl'}", f"--dot={tmp_path / 'dot'}", "--resume"]
    assert status(start(*command, *flags, "--num-gpus=2")) == 1
    two = read_lines(tmp_path / "two.jsonl")
    assert [x["file_name"] for x in two] == [x["file_name"] for x in one]
    for ours, theirs in zip(one, two, strict=True):
        scores = ([row["score"] for row in x.get("relations", ())] for x in (ours, theirs))
        assert next(scores) == pytest.approx(next(scores), abs=1e-5)
    assert len(list((tmp_path / "dot").iterdir())) == 29


def test_seven_images_score_alike_at_any_batch_size(predcls_run, tmp_path):
    arguments = [f"--config-file={predcls_run / 'config.yaml'}", "OUTPUT_DIR", str(tmp_path)]
    weights = ["MODEL.WEIGHTS", str(predcls_run / "model"), "TEST.IMS_PER_BATCH", "4"]
    assert train_net.main([*arguments, *weights, "--eval-only"]) == 0
    scored = numbers(tmp_path / "evaluation/test_metrics.json")
    assert scored == pytest.approx(numbers(predcls_run / "test_metrics.json"))


def test_ranks_share_out_the_batches_of_one_process(monkeypatch):
    def batches(start):
        return list(islice(BatchOrder([0, 1, 2, 3, 4, 4], [0, 1, 0, 1, 0], 2, 7, start), 9 - start))

    alone = batches(0)
    assert batches(4) == alone[4:]
    assert all(first[0] % 2 == second[0] % 2 for first, second in alone)
    assert Counter(index for batch in alone for index, _ in batch) == {0: 3, 1: 3, 2: 3, 3: 3, 4: 6}
    monkeypatch.setattr(comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(comm, "get_rank", lambda: 1)
    assert batches(0) == [batch[1:] for batch in alone]
