"""What earlier releases stored must open, whole. Each sample is a tiny HP run on demo scenes."""

import shutil
import tarfile

import numpy as np
import pytest
import torch
from helpers import ROOT, read_json, read_lines

from sgg_d2 import InputError, SceneGraph, SceneGraphPredictor
from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.cli import main, train_net
from sgg_d2.evaluation import evaluate_files

# By format version: what the release that wrote the sample predicted for the best pair below.
EXPECTED = {
    1: [2.409e-06, 0.01141, 0.9885, 1.25e-07, 4.815e-08, 6.985e-05],
    2: [2.409e-06, 0.01141, 0.9885, 1.25e-07, 4.814e-08, 6.984e-05],
    3: [3.356e-06, 0.01947, 0.9805, 5.132e-07, 6.529e-09, 4.003e-05],
}


@pytest.fixture(params=EXPECTED)
def version(request):
    return request.param


@pytest.fixture
def run(version, tmp_path):
    with tarfile.open(ROOT / f"tests/samples/format{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def arguments(run, data, tiny_clip):
    places = ["DATASETS.FOLDER", str(data), "OUTPUT_DIR", str(run)]
    return [f"--config-file={run / 'config.yaml'}", *places, "MODEL.TEXT_ENCODER.NAME", tiny_clip]


def test_a_bundle_predicts_what_it_did(run, version):
    assert read_json(run / "model/bundle.json")["format_version"] == version
    predict = SceneGraphPredictor(run / "model", precision="fp32")
    boxes = [[4, 4, 30, 30], [20, 10, 60, 50]]
    graph = predict(np.full((64, 64, 3), 90, np.uint8), boxes, ["ball", "ring"])
    assert graph.predicate_scores[0].tolist() == pytest.approx(EXPECTED[version], rel=1e-3)


def test_a_checkpoint_resumes_with_its_optimizer(run, arguments):
    assert train_net.main([*arguments, "--resume", "SOLVER.MAX_ITER", "5"]) == 0
    assert read_checkpoint(run / "model_final.pth")["trainer"]["optimizer"]["state"][0]["step"] == 5


def test_a_checkpoint_is_not_scored_under_a_setting_that_is_younger(arguments, capsys):
    assert train_net.main([*arguments, "--eval-only"]) == 0
    younger = ["MODEL.RELATION.CLASSIFIER.HP.CONTRAST", "classes"]
    assert train_net.main([*arguments, "--eval-only", *younger]) == 2
    assert "CONTRAST 'samples' (now 'classes')" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["unversioned", "format1"])
def test_predictions_open_and_resume(name, data, tmp_path):
    """Each sample has the two best relations of the first val scene, by the format 2 bundle."""
    lines = shutil.copy(ROOT / f"tests/samples/predictions_{name}.jsonl", tmp_path / "g.jsonl")
    (record,) = read_lines(lines)
    again = SceneGraph.from_dict(record).to_dict(scores=True)
    assert again["objects"] == record["objects"] and again["relations"] == record["relations"]
    report = evaluate_files(data / "val.json", lines, "predcls")
    assert len(report["protocol"]["images_without_prediction"]) == 2

    with tarfile.open(ROOT / "tests/samples/format2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    flags = [f"--model={tmp_path / 'model'}", f"--boxes={data / 'val.json'}", f"--output={lines}"]
    assert main(["predict", str(data / "images"), *flags, "--scores", "--top-k=2", "--resume"]) == 0
    assert read_lines(lines)[0] == record and len(read_lines(lines)) == 3


def test_a_newer_checkpoint_is_refused(tmp_path):
    torch.save({"format_version": 99, "model": "of a new kind"}, tmp_path / "new.pth")
    with pytest.raises(InputError, match="Upgrade sgg_d2"):
        read_checkpoint(tmp_path / "new.pth")
