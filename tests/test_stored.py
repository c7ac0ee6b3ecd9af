"""What earlier releases stored must open, whole. Each sample is a tiny HP run on demo scenes."""

import tarfile

import numpy as np
import pytest
from helpers import ROOT, read_json

from sgg_d2 import SceneGraphPredictor
from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.cli import train_net

# By format version: what the release that wrote the sample predicted for the best pair below.
EXPECTED = {
    1: [2.409e-06, 0.01141, 0.9885, 1.25e-07, 4.815e-08, 6.985e-05],
    2: [2.409e-06, 0.01141, 0.9885, 1.25e-07, 4.814e-08, 6.984e-05],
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
