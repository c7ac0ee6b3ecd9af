"""`sgg-d2 evaluate`."""

import json

import pytest
from helpers import SHARED, annotation_file, needs_shared, read_json, write_json

from sgg_d2.cli import main


@needs_shared
@pytest.mark.parametrize("name", ["predcls", "sgcls", "sgdet", "openimages"])
def test_every_number_matches_the_reference_evaluator(name, tmp_path):
    case = SHARED / "reference/metrics" / name
    task, protocol = ("sgdet", name) if name == "openimages" else (name, "vg")
    files = {
        "annotations": "annotations.json",
        "predictions": "predictions.jsonl.gz",
        "train": "train.json",
    }
    flags = [f"--{flag}={case / name}" for flag, name in files.items()] + [f"--protocol={protocol}"]
    assert main(["evaluate", *flags, f"--task={task}", f"--output={tmp_path / 'out.json'}"]) == 0
    report = read_json(tmp_path / "out.json")
    for key, expected in read_json(case / "expected.json").items():
        assert report[key] == pytest.approx(expected, abs=1e-3), key


def record(*relations, **changes):
    boxes = {"man": [10, 5, 20, 25], "horse": [5, 20, 45, 45], "hat": [12, 1, 18, 6]}
    keys = ("subject", "object", "predicate", "score", "predicate_scores")
    return {
        "image_id": 1,
        "objects": [{"box": box, "label": label, "score": 1} for label, box in boxes.items()],
        "relations": [dict(zip(keys, row, strict=False)) for row in relations],
    } | changes


@pytest.fixture
def evaluate(tmp_path):
    def run(*records, task="predcls", annotations=None, more=()):
        truth = write_json(tmp_path / "truth.json", annotations or annotation_file())
        lines, output = tmp_path / "graphs.jsonl", tmp_path / "out.json"
        lines.write_text("".join(json.dumps(row) + "\n" for row in records))
        flags = [f"--annotations={truth}", f"--predictions={lines}", f"--output={output}"]
        status = main(["evaluate", *flags, *more, f"--task={task}"])
        return status, read_json(output) if output.exists() else None

    return run


def test_a_pair_listed_twice_counts_only_with_its_best_predicate(evaluate):
    _, report = evaluate(
        record((0, 1, "riding", 0.2), (0, 1, "wearing", 0.9), (0, 2, "wearing", 0.5))
    )
    assert report["R@20"] == 50


def test_a_published_zero_shot_list_replaces_the_derived_one(evaluate, tmp_path):
    listed = write_json(tmp_path / "unseen.json", [[1, 3, 2]])  # man, hat, wearing
    _, report = evaluate(record((0, 2, "wearing", 0.9)), more=[f"--zero-shot={listed}"])
    assert (report["R@20"], report["zR@20"]) == (50, 100)
    assert report["protocol"]["zero_shot"]["source"] == "triplets listed in unseen.json"


def test_records_match_by_file_name_without_an_id(evaluate):
    status, report = evaluate(record((0, 1, "riding", 0.9), image_id=None, file_name="a.jpg"))
    assert (status, report["R@20"]) == (0, 50)


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_annotations_saved_in_another_order_score_the_same(evaluate, task):
    annotations = annotation_file()
    annotations["annotations"].append(annotations["annotations"].pop(0))
    graph = record((0, 1, "riding", 0.9), (0, 2, "wearing", 0.8))
    _, report = evaluate(graph, task=task, annotations=annotations)
    assert (report["R@20"], report["A@20"]) == (100, 100)


@pytest.mark.parametrize("names", [["wearing", "riding"], ["__background__", "wearing", "riding"]])
def test_predicate_scores_are_read_by_their_names(evaluate, names):
    graph = record((0, 1, "wearing", 0.6, [0.1, 0.6, 0.3]), predicates=names)
    _, report = evaluate(graph)
    assert (report["R@20"], report["ngR@20"], report["ng-mR@20"]) == (0, 50, 50)


@pytest.mark.parametrize(
    "second", [[], [{"image_id": 2, "file_name": "b.jpg", "error": "unreadable"}]]
)
def test_an_image_without_a_graph_scores_zero_and_is_named(evaluate, capsys, second):
    annotations = annotation_file()
    annotations["images"].append({"id": 2, "file_name": "b.jpg", "width": 9, "height": 9})
    annotations["annotations"] += [
        {"id": id_, "image_id": 2, "category_id": 3, "bbox": [0, 0, 4, 4]} for id_ in (20, 21)
    ]
    annotations["rel_annotations"].append({"subject_id": 20, "object_id": 21, "predicate_id": 2})
    graph = record((0, 1, "riding", 0.9), (0, 2, "wearing", 0.8))
    status, report = evaluate(graph, *second, annotations=annotations)
    assert (status, report["R@20"]) == (1, 50)
    assert "b.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([record((0, 3, "riding", 0.9))], "objects 0 and 3"),
        ([record((0, -1, "riding", 0.9))], "objects 0 and -1"),
        ([record((0, 1, "ridin", 0.9))], "'ridin'"),
        ([record((0, 1, "riding", float("nan")))], "no NaN"),
        ([record((0, 1, "riding", 0.9, [0.1, 0.9]))], "has 2 values"),
        ([record(), record()], "appears twice"),
        ([record(image_id=5)], "same split"),
        ([record(objects=record()["objects"][:2])], "needs the 3 annotated"),
        ([annotation_file()], "not a prediction record"),
    ],
)
def test_bad_predictions_are_refused_with_the_cause(evaluate, capsys, records, cause):
    assert evaluate(*records) == (2, None)
    message = capsys.readouterr().err
    assert "graphs.jsonl" in message and cause in message


def test_an_earlier_result_is_kept(evaluate):
    _, first = evaluate(record((0, 1, "riding", 0.9)))
    assert evaluate(record()) == (2, first)
