"""`sgg-d2 predict` and SceneGraphPredictor."""

import gzip
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from helpers import read_json, read_lines, write_json
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.cli import main

BOXES = [[10.1, 20.7, 50.3, 60.9], [5, 70, 140, 120], [64, 64, 64, 64]]


@pytest.fixture(scope="module")
def predictor(sgdet_run):
    return SceneGraphPredictor(sgdet_run / "model", precision="fp32", top_k=None)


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
        ("bundle.json", "{", "not valid JSON"),
        ("model.safetensors", "version https://git-lfs", "damaged"),
        ("config.yaml", "MODEL: !!python/object/apply:os.getcwd []", "not plain YAML"),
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


def test_a_bundle_and_a_photo_are_enough_offline(sgdet_run, predictor, photo, tmp_path):
    shutil.copytree(sgdet_run / "model", tmp_path / "model")
    shutil.copy(photo, tmp_path)
    code = "import socket, sys; socket.socket.connect = None; import sgg_d2.cli as c; c.main()"
    flags = ["predict", photo.name, "--model=model", "--output=graph.jsonl", "--precision=fp32"]
    bare = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-c", code, *flags], cwd=tmp_path, env=bare, check=True)
    (record,) = read_lines(tmp_path / "graph.jsonl")
    assert [x["score"] for x in record["relations"]] == pytest.approx(predictor(photo).scores[:100])


def test_photos_as_cameras_save_them_give_the_upright_photos_graph_and_drawing(
    predict, photo, tmp_path
):
    gray, exif, folder = (
        Image.open(photo).convert("L").crop((0, 0, 128, 96)),
        Image.Exif(),
        tmp_path,
    )
    exif[274] = 6
    gray.convert("RGB").save(folder / "clean.png")
    gray.save(folder / "gray.png")
    gray.convert("RGBA").save(folder / "alpha.png")
    Image.fromarray(np.asarray(gray, np.uint16) * 257).save(folder / "deep.png")
    gray.rotate(90, expand=True).save(folder / "turned.png", exif=exif)
    gray.rotate(90, expand=True).save(folder / "phone.jpg", exif=exif)
    assert predict(folder, "--output", folder / "graphs.jsonl", "--draw", folder / "drawn") == 0
    records = {record.pop("file_name"): record for record in read_lines(folder / "graphs.jsonl")}
    phone = records.pop("phone.jpg")
    assert (phone["width"], phone["height"]) == (128, 96)
    for key in ("objects", "relations"):
        assert [record[key] for record in records.values()] == [records["clean.png"][key]] * 5
    assert len({(folder / f"drawn/{name}.png").read_bytes() for name in records}) == 1


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_no_objects_and_one_inside_a_batch_change_nothing(predictor, photo, task):
    blank = Image.new("RGB", (128, 128))
    items = [(blank, []), (photo, BOXES), (photo, BOXES[:1])]
    if task == "predcls":
        items = [(image, boxes, ["ball"] * len(boxes)) for image, boxes in items]
    none, three, one = predictor.stream(items, batch_size=3)
    assert [len(none), len(one)] == [0, 0]
    torch.testing.assert_close(three.scores, predictor(*items[1]).scores)


def test_300_boxes_score_alike_in_chunks_of_any_size(layout_run, predcls_run, photo):
    starts = np.random.default_rng(0).uniform(0, 90, (300, 2))
    boxes, labels = np.c_[starts, starts + 30], ["ball", "ring", "cone"] * 100
    for run in (layout_run, predcls_run):
        predictor = SceneGraphPredictor(run / "model", precision="fp32", top_k=None)
        whole = predictor(photo, boxes, labels)
        predictor.model.relation_head.pairs_per_chunk = 7001
        assert len(whole) == 89_700
        torch.testing.assert_close(predictor(photo, boxes, labels).scores, whole.scores)


def test_bad_images_are_named_and_count_as_missed(predict, predcls_run, data, tmp_path, capsys):
    images, lines = shutil.copytree(data / "images", tmp_path / "images"), tmp_path / "g.jsonl"
    names = [f"test_000{number}.png" for number in (1, 3, 4)]
    (images / names[0]).write_bytes(b"")
    (images / names[1]).write_bytes((images / names[1]).read_bytes()[:200])
    (images / names[2]).unlink()
    assert predict(images, "--boxes", data / "test.json", "--output", lines, run=predcls_run) == 1
    assert [x["file_name"] for x in read_lines(lines) if "error" in x] == names
    said = capsys.readouterr().err
    assert all(name in said for name in names)
    files = [f"--annotations={data / 'test.json'}", f"--predictions={lines}"]
    assert main(["evaluate", *files, "--task=predcls", f"--output={tmp_path / 'out.json'}"]) == 1
    protocol = read_json(tmp_path / "out.json")["protocol"]
    assert (protocol["images"], protocol["images_without_prediction"]) == (7, names)


def test_videos_and_heic_photos_in_a_folder_are_named_as_passed_over(
    predict, photo, tmp_path, capsys
):
    for name in ("a.png", "b.MOV", "c.heic"):
        shutil.copy(photo, tmp_path / name)
    assert predict(tmp_path) == 0
    said = capsys.readouterr().err
    assert "b.MOV. To run a video" in said and "c.heic. Save them as JPEG" in said
