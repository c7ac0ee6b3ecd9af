"""Jobs that are killed, stopped or out of disk, and then resumed."""

import gzip
import os
import random
import shutil
import signal
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import read_json, read_lines, start, status, write_json
from PIL import Image
from safetensors.torch import load_file, save_file

from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.cli import main
from sgg_d2.engine import validation
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.settings import load_config
from sgg_d2.text.clip import ClipEncoder

KILLS = 20
# Everything that draws at random or keeps statistics.
OPTIONS = "+hp+eql_v2+resampling"
BUSY = """
    SOLVER.MAX_ITER 12  SOLVER.CHECKPOINT_PERIOD 2  TEST.EVAL_PERIOD 5  SOLVER.WARMUP_ITERS 4
    INPUT.RANDOM_FLIP horizontal  INPUT.MIN_SIZE_TRAIN [64,80]  DATALOADER.BILEVEL.THRESHOLD 0.5
    DATALOADER.ASPECT_RATIO_GROUPING True  SOLVER.DETECTOR.ITER_FACTOR 0.5  TEST.BEST_METRIC ngR@20
    MODEL.TIMM.NAME test_resnet  MODEL.RELATION.GRADIENT_STATISTICS True  SOLVER.AVERAGED_SHARE 0.4
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def training(data, tiny):
    def command(run, *more):
        flags = [f"--data={data}", f"--output={run}", f"--config=demo/shapes{OPTIONS}"]
        return ["train", *flags, "--resume", *tiny, *BUSY, *more]

    return command


@pytest.fixture(scope="module")
def whole(training, tmp_path_factory):
    """An uninterrupted run, with its detector, and the seconds that it took."""
    assert status(start("--help")) == 0
    run, began = tmp_path_factory.mktemp("whole"), time.monotonic()
    assert status(start(*training(run))) == 0
    return run, time.monotonic() - began


def assert_same_run(run, other):
    for name in ("model", "model_final.pth", "model_best.pth", "detector/model_final.pth"):
        ours, theirs = (read_checkpoint(folder / name)["model"] for folder in (run, other))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for name in ("val_metrics.json", "test_metrics.json", "gradients.json"):
        assert read_json(run / name) == read_json(other / name)


def killed_at_random(command, seconds, tmp_path):
    """Yield folders whose jobs were resumed to their ends, until KILLS kills have been survived."""
    rng, kills = random.Random(0), 0
    while kills < KILLS:
        folder = tmp_path / str(kills)
        while True:
            process = start(*command(folder))
            process.join(rng.uniform(0, seconds) if kills < KILLS else 200)
            process.kill()
            if status(process) != -signal.SIGKILL:
                break
            kills += 1
        assert process.exitcode == 0
        yield folder
        shutil.rmtree(folder)


def test_training_killed_at_random_moments_ends_as_if_it_never_was(training, whole, tmp_path):
    for run in killed_at_random(training, 0.5 * whole[1], tmp_path):
        assert_same_run(run, whole[0])


def test_prediction_killed_at_random_moments_loses_and_repeats_nothing(whole, data, tmp_path):
    name = "graphs.jsonl.gz"

    def command(folder):
        outputs = [f"--output={folder / name}", f"--csv={folder / 'rows.csv'}", f"--dot={folder}"]
        return ["predict", data / "images", f"--model={whole[0] / 'model'}", "--resume", *outputs]

    def contents(folder):
        files = {path.name: path.read_bytes() for path in folder.glob("[!.]*")}
        return files | {name: gzip.decompress(files[name])}

    began = time.monotonic()
    assert status(start(*command(tmp_path / "whole"))) == 0
    for folder in killed_at_random(command, 0.7 * (time.monotonic() - began), tmp_path):
        assert contents(folder) == contents(tmp_path / "whole")


def test_sigterm_to_every_process_saves_the_present_step(training, whole, tmp_path):
    slow = ["DATALOADER.NUM_WORKERS", "1", "SOLVER.CHECKPOINT_PERIOD", "1000"]
    process = start(*training(tmp_path, *slow, "SOLVER.DETECTOR.ITER_FACTOR", "9999"))
    curves = tmp_path / "detector/metrics.json"
    while process.is_alive() and not (curves.exists() and curves.read_text()):
        time.sleep(0.02)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    for pid in (*(children.read_text().split() if children.exists() else ()), process.pid):
        os.kill(int(pid), signal.SIGTERM)
    assert status(process) == 128 + signal.SIGTERM
    (saved,) = tmp_path.glob("detector/*.pth")
    assert read_checkpoint(saved)["iteration"] >= 19


@pytest.mark.parametrize("during", ["step", "validation"])
def test_a_stopped_run_resumes_exactly_and_owes_no_validation(
    training, tmp_path, monkeypatch, during
):
    """Workers change nothing either, and a seed that was left to chance lasts."""

    def signalled(function, call):
        calls = iter(range(1000))

        def wrapper(*arguments):
            if next(calls) == call:
                signal.raise_signal(signal.SIGTERM)
            return function(*arguments)

        return wrapper

    run, other, drawn = tmp_path / "run", tmp_path / "other", count(1234)
    monkeypatch.setattr("sgg_d2.engine.run.randbelow", lambda _: next(drawn))
    with monkeypatch.context() as patch:
        if during == "step":
            patch.setattr(SceneGraphTrainer, "run_step", signalled(SceneGraphTrainer.run_step, 8))
        else:
            scoring = signalled(validation.inference_on_dataset, 0)
            patch.setattr(validation, "inference_on_dataset", scoring)
        assert main(training(run, "SEED", "-1")) == 128 + signal.SIGTERM
    step = {"step": 2, "validation": 4}[during]
    assert (run / "last_checkpoint").read_text() == f"model_{step:07d}.pth"
    assert main(training(run, "SEED", "-1", "DATALOADER.NUM_WORKERS", "1")) == 0
    assert main(training(other, "SEED", str(load_config(run / "config.yaml").SEED))) == 0
    assert_same_run(run, other)
    validated = [row for row in read_lines(run / "metrics.json") if "folder_val/R@50" in row]
    assert during == "step" or validated[0]["iteration"] == 4


@pytest.mark.parametrize("bp_format", ["ctp", "dtp"])
def test_resuming_is_exact_where_a_text_is_rounded_by_its_batch(
    training, tmp_path, monkeypatch, bp_format
):
    """Processors differ in which sizes of batch round alike. Here no two do."""
    encode = ClipEncoder.encode_tokens
    monkeypatch.setattr(ClipEncoder, "encode_tokens", lambda *x: encode(*x) + 1e-4 * len(x[2]))
    monkeypatch.setattr("sgg_d2.modeling.heads.prompts.GROUP", 3)
    settings = f"MODEL.RELATION.CLASSIFIER.HP.BP_FORMAT {bp_format} --task=predcls".split()
    run, other = tmp_path / "run", tmp_path / "other"
    assert main(training(run, *settings)) == 0
    shutil.copytree(run, other)
    (other / "last_checkpoint").write_text("model_0000003.pth")
    assert main(training(other, *settings)) == 0
    ours, theirs = (read_checkpoint(x / "model_final.pth")["model"] for x in (run, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_a_full_disk_leaves_the_last_good_checkpoint(training, whole, tmp_path):
    run = shutil.copytree(whole[0], tmp_path / "run")
    before = {path.name: path.read_bytes() for path in run.glob("*.pth")}
    assert status(start(*training(run, "SOLVER.MAX_ITER", "13"), file_size=100_000)) == 2
    assert {path.name: path.read_bytes() for path in run.glob("*.pth")} == before
    assert not list(run.glob(".partial*"))
    assert main(training(run, "SOLVER.MAX_ITER", "13")) == 0


def test_a_full_disk_leaves_whole_records(whole, data, tmp_path):
    output = tmp_path / "graphs.jsonl"
    command = ["predict", data / "images", f"--model={whole[0] / 'model'}", f"--output={output}"]
    assert status(start(*command, "--quiet", file_size=30_000)) == 2
    assert 0 < len(read_lines(output)) < 30
    assert main([*map(str, command), "--resume"]) == 0
    assert len({record["file_name"] for record in read_lines(output)}) == 30


def drop_a_relation(split):
    def change(root):
        content = read_json(root / f"{split}.json")
        content["rel_annotations"].pop()
        write_json(root / f"{split}.json", content)

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (drop_a_relation("train"), "other photos or annotations"),
        (lambda root: Image.new("RGB", (128, 128)).save(root / "images/train_0000.png"), "photos"),
        (drop_a_relation("val"), "another val split"),
    ],
)
def test_training_does_not_resume_on_other_data(
    training, whole, data, tmp_path, capsys, change, cause
):
    run, moved = (
        shutil.copytree(whole[0], tmp_path / "run"),
        shutil.copytree(data, tmp_path / "data"),
    )
    assert main([*training(run), f"--data={moved}"]) == 0
    change(moved)
    assert main([*training(run, "SOLVER.MAX_ITER", "20"), f"--data={moved}"]) == 2
    assert cause in capsys.readouterr().err
    assert load_config(run / "config.yaml").SOLVER.MAX_ITER == 12


def test_prediction_does_not_resume_with_another_model_option_or_photo(
    whole, sgdet_run, photo, tmp_path, capsys
):
    shutil.copy(photo, tmp_path)
    model, output = shutil.copytree(whole[0] / "model", tmp_path / "model"), tmp_path / "g.jsonl"
    command = ["predict", str(tmp_path), f"--output={output}", "--resume"]
    assert main([*command, f"--model={whole[0] / 'model'}"]) == 0
    assert main([*command, f"--model={model}", "--batch-size=3"]) == 0
    before = output.read_bytes()
    for other in (f"--model={sgdet_run / 'model'}", "--top-k=1", "--scores", "--predicates=on"):
        assert main([*command, f"--model={model}", other]) == 2
    Image.new("RGB", (128, 128)).save(tmp_path / photo.name)
    assert main([*command, f"--model={model}"]) == 2
    assert capsys.readouterr().err.count("another model, with other options, or from") == 5
    assert output.read_bytes() == before


def test_resuming_makes_the_pictures_that_are_missing_and_spares_a_strangers_table(
    tiny_detr, photo, tmp_path
):
    folder, output = tmp_path / "photos", tmp_path / "g.jsonl"
    folder.mkdir()
    shutil.copy(
        photo, os.fsencode(folder) + (b"/caf\xe9.png" if sys.platform == "linux" else b"/a.png")
    )
    command = ["predict", str(folder), f"--output={output}", "--resume", f"--detector={tiny_detr}"]
    assert main(command) == 0
    whole = output.read_bytes()
    output.write_bytes(whole + bytes(99))  # as a power cut can leave it
    assert main([*command, f"--dot={tmp_path / 'dot'}"]) == 0
    assert output.read_bytes() == whole and len(list((tmp_path / "dot").iterdir())) == 1

    (tmp_path / "mine.csv").write_text("a,b")
    assert main([*command, f"--csv={tmp_path / 'mine.csv'}"]) == 2
    assert (tmp_path / "mine.csv").read_text() == "a,b"
    weights = shutil.copytree(tiny_detr, tmp_path / Path(tiny_detr).name) / "model.safetensors"
    save_file({key: 2 * value for key, value in load_file(weights).items()}, weights)
    assert main([*command, f"--detector={weights.parent}"]) == 2
