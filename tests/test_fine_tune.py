"""`sgg-d2 train --from`, onto data with other classes and predicates."""

import shutil

import pytest
import torch
from helpers import read_json, write_json

from sgg_d2 import SceneGraphPredictor
from sgg_d2.checkpoint import load_bundle
from sgg_d2.cli import main

STILL = ["SOLVER.BASE_LR", "1e-12", "SOLVER.DETECTOR.BASE_LR", "1e-12"]
BOXES = [[10, 20, 50, 60], [5, 70, 120, 120]]


@pytest.fixture(scope="module")
def own_data(data, tmp_path_factory):
    """The scenes with every list reversed, a cone called a hat, and "on" called "atop"."""
    root = shutil.copytree(data, tmp_path_factory.mktemp("own") / "data")
    for path in root.glob("*.json"):
        path.write_text(path.read_text().replace('"cone"', '"hat"').replace('"on"', '"atop"'))
        content = read_json(path)
        for key, field in [
            *(("categories", "id"), ("annotations", "category_id")),
            *(("rel_categories", "id"), ("rel_annotations", "predicate_id")),
        ]:
            for record in content[key]:
                record[field] = 90 - record[field]
        content["categories"].append({"id": 1, "name": "unicorn"})
        write_json(path, content)
    return root


@pytest.fixture
def fine_tune(own_data, tiny_clip, tmp_path):
    def run(start, *more):
        flags = [f"--from={start}", f"--data={own_data}", f"--output={tmp_path}"]
        short = ["SOLVER.MAX_ITER", "2", "SOLVER.IMS_PER_BATCH", "2", "MODEL.DEVICE", "cpu"]
        return main(["train", *flags, *short, "MODEL.TEXT_ENCODER.NAME", tiny_clip, *more])

    return run


def row(bundle, key, kind, name):
    model, _, vocabulary = load_bundle(bundle)
    return model.state_dict()[f"roi_heads.{key}"][getattr(vocabulary, kind).index(name)]


def test_weights_follow_their_names(fine_tune, predcls_run, tmp_path):
    assert fine_tune(predcls_run / "model", *STILL) == 0
    old, new, key = (
        predcls_run / "model",
        tmp_path / "model",
        "relation_head.classifier.linear.weight",
    )
    for name in ("__background__", "next to", "inside"):
        torch.testing.assert_close(*(row(x, key, "predicates", name) for x in (old, new)))
    assert not torch.allclose(
        row(old, key, "predicates", "on"), row(new, key, "predicates", "atop")
    )
    assert "New names: unicorn, hat, atop. New layers: none." in (tmp_path / "log.txt").read_text()


def test_a_model_predicts_as_before_among_the_names_that_it_had(
    fine_tune, layout_run, photo, tmp_path
):
    assert fine_tune(layout_run / "model", *STILL) == 0
    before, after = (
        SceneGraphPredictor(run / "model", predicates=["inside", "behind"], precision="fp32")(
            photo, BOXES, ["ball", "ring"]
        )
        for run in (layout_run, tmp_path)
    )
    torch.testing.assert_close(after.predicate_scores, before.predicate_scores)


def test_a_detector_is_fine_tuned_first_and_the_run_resumes(fine_tune, sgdet_run, tmp_path):
    assert fine_tune(sgdet_run / "model", *STILL) == 0
    key = "box_predictor.cls_score.weight"
    rows = (row(run / "model", key, "objects", "ring") for run in (sgdet_run, tmp_path))
    torch.testing.assert_close(*rows)
    assert (tmp_path / "detector/model_final.pth").exists()
    assert fine_tune(sgdet_run / "model", "--resume", "SOLVER.MAX_ITER", "4") == 0
    assert "from step 2 to 4" in (tmp_path / "log.txt").read_text()
