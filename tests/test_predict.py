"""`sgg-d2 predict` and SceneGraphPredictor."""

import gzip
import shutil

import cv2
import numpy as np
import pytest
from helpers import read_json, read_lines, write_json
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.cli import main

BOXES = [[10.1, 20.7, 50.3, 60.9], [5, 70, 140, 120], [64, 64, 64, 64]]


@pytest.fixture(scope="module")
def predictor(sgdet_run):
    return SceneGraphPredictor(sgdet_run / "model", precision="fp32", top_k=None)


@pytest.fixture
def photo(data):
    return data / "images/test_0000.png"


@pytest.fixture
def predict(sgdet_run):
    def run(*arguments, run=sgdet_run):
        return main(
            ["predict", *map(str, arguments), f"--model={run / 'model'}", "--precision=fp32"]
        )

    return run


def test_a_path_a_pil_image_and_a_bgr_array_give_one_graph(predictor, photo):
    expected = predictor(photo).to_dict()
    assert expected.pop("file_name") == photo.name and expected["relations"]
    assert predictor(Image.open(photo)).to_dict() == expected
    assert predictor(cv2.imread(str(photo))).to_dict() == expected


@pytest.mark.parametrize("labels", [None, ["ring", "ball", "ring"]])
def test_given_boxes_come_back_unchanged_and_in_order(predictor, photo, labels):
    record = predictor(photo, BOXES, labels).to_dict(scores=True)
    objects = record["objects"]
    assert [item["box"] for item in objects] == BOXES
    assert labels is None or [(item["label"], item["score"]) for item in objects] == [
        (n, 1) for n in labels
    ]
    assert len(record["relations"]) == 6
    for row in record["relations"]:
        probability = row["predicate_scores"][record["predicates"].index(row["predicate"])]
        assert probability == max(row["predicate_scores"][1:])
        ends = objects[row["subject"]]["score"] * objects[row["object"]]["score"]
        assert row["score"] == pytest.approx(ends * probability)


def test_boxes_are_in_the_originals_pixels(predictor):
    small, large = (predictor(Image.new("RGB", (4 * n, 3 * n), "red")).boxes for n in (60, 600))
    assert len(small) and np.allclose(small * 10, large, atol=0.01)


@pytest.mark.parametrize(
    ("boxes", "labels", "cause"),
    [
        (BOXES, ["ball", "bal", "ring"], "unknown label 'bal'"),
        (BOXES, ["ball"], "1 labels for 3 boxes"),
        (None, ["ball"], "1 labels for 0 boxes"),
        ([[1, 2, 3]], None, "shape"),
        ([[50, 50, 20, 20]], None, "x1 <= x2"),
    ],
)
def test_bad_objects_are_named(predictor, photo, boxes, labels, cause):
    with pytest.raises(InputError, match=cause):
        predictor(photo, boxes, labels)


def test_no_objects_or_one_give_no_relations(predictor, photo):
    assert predictor(photo, [], []).to_dict()["objects"] == []
    assert predictor(photo, BOXES[:1]).triples() == []


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("bundle.json", '{"format_version": 99}', "Upgrade sgg_d2"),
        ("bundle.json", "{", "damaged"),
        ("model.safetensors", "version https://git-lfs", "damaged"),
        ("config.yaml", "MODEL: !!python/object/apply:os.getcwd []", "damaged"),
    ],
)
def test_a_damaged_bundle_is_refused(sgdet_run, tmp_path, name, text, cause):
    bundle = shutil.copytree(sgdet_run / "model", tmp_path / "model")
    (bundle / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        SceneGraphPredictor(bundle)


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_predict_then_evaluate_repeats_the_runs_metrics(predict, request, data, tmp_path, task):
    run, lines = request.getfixturevalue(f"{task}_run"), tmp_path / "graphs.jsonl.gz"
    flags = ["--boxes", data / "test.json", "--scores", "--top-k", "all"]
    assert predict(data / "images", "--output", lines, *flags, run=run) == 0
    files = [
        f"--annotations={data / 'test.json'}",
        f"--train={data / 'train.json'}",
        f"--predictions={lines}",
    ]
    assert main(["evaluate", *files, f"--task={task}", f"--output={tmp_path / 'out.json'}"]) == 0
    report = read_json(tmp_path / "out.json")
    for key, value in read_json(run / "test_metrics.json").items():
        assert key == "protocol" or report[key] == pytest.approx(value), key


def test_a_folder_gives_one_record_a_photo_and_names_the_broken_ones(predict, photo, tmp_path):
    for name in ("a/1.png", "b/1.png", "été.PNG", ".hidden/1.png", "notes.txt"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / name)
    (tmp_path / "in/cut.png").write_bytes(photo.read_bytes()[:300])
    output, drawn = tmp_path / "graphs.jsonl", tmp_path / "drawn"

    assert predict(tmp_path / "in", "--output", output, "--top-k", "2", "--draw", drawn) == 1

    records = {record["file_name"]: record for record in read_lines(output)}
    assert "not a readable image" in records.pop("cut.png")["error"]
    assert {name: len(r["relations"]) for name, r in records.items()} == {
        "a/1.png": 2,
        "b/1.png": 2,
        "été.PNG": 2,
    }
    assert all((drawn / f"{name}.png").is_file() for name in records)


@pytest.mark.parametrize("name", ["graphs.jsonl", "graphs.jsonl.gz"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 1])
def test_resume_finishes_a_cut_file_and_nothing_else_overwrites_it(
    predict, data, tmp_path, name, fraction
):
    output = tmp_path / name
    arguments = [data / "images", "--boxes", data / "test.json", "--output", output]
    read = gzip.decompress if name.endswith(".gz") else bytes
    assert predict(*arguments) == 0
    whole = output.read_bytes()
    output.write_bytes(cut := whole[: int(fraction * len(whole))])
    assert predict(*arguments) == 2
    assert output.read_bytes() == cut
    assert predict(*arguments, "--resume") == 0
    assert read(output.read_bytes()) == read(whole)


def test_resume_leaves_another_kind_of_file_alone(predict, photo, data, tmp_path):
    other = shutil.copy(data / "val.json", tmp_path / "val.json")
    assert predict(photo, "--output", other, "--resume") == 2
    assert other.read_bytes() == (data / "val.json").read_bytes()


def test_a_file_name_cannot_put_a_drawing_outside_its_folder(predict, data, tmp_path):
    content = read_json(data / "val.json") | {"annotations": [], "rel_annotations": []}
    content["images"] = [content["images"][0] | {"file_name": "../images/val_0000.png"}]
    flags = ["--boxes", write_json(tmp_path / "boxes.json", content), "--draw", tmp_path / "drawn"]
    assert predict(data / "images", "--output", tmp_path / "graphs.jsonl", *flags) == 0
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "drawn/images/val_0000.png.png"]


def test_a_predcls_model_asks_for_boxes(predict, predcls_run, photo, tmp_path, capsys):
    assert predict(photo, "--output", tmp_path / "graphs.jsonl", run=predcls_run) == 2
    assert "--boxes" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_resume_refuses_inputs_that_would_rename_the_photos(predict, photo, tmp_path):
    output, second = tmp_path / "graphs.jsonl", shutil.copy(photo, tmp_path / "second.png")
    assert predict(photo, "--output", output) == 0
    assert predict(photo, "--output", output, second, "--resume") == 2
    assert len(read_lines(output)) == 1
