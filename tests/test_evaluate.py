"""`sgg-d2 evaluate`."""

import json

import pytest
from helpers import SHARED, annotation_file, needs_shared, read_json, write_json
from hypothesis import given
from hypothesis import strategies as st

from sgg_d2 import InputError, SceneGraph
from sgg_d2.cli import main
from sgg_d2.data.datasets import register_images
from sgg_d2.evaluation import SceneGraphEvaluator, evaluate_files
from sgg_d2.formats.annotations import read_annotations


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
        ([record(format_version=2)], "Upgrade sgg_d2"),
        ([record(format_version=2, objects="of a new kind")], "Upgrade sgg_d2"),
        ([record(width=640, height=480)], "an image of 640x480"),
        ([record(objects=[record()["objects"][0]] * 3)], "not the annotated ones"),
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


def test_names_match_however_their_accents_are_encoded(evaluate):
    annotations = annotation_file()
    annotations["images"][0]["file_name"] = "caf\u00e9\\a.jpg"
    annotations["rel_categories"][0]["name"] = "mont\u00e9"
    graph = record((0, 1, "monte\u0301", 0.9), image_id=None, file_name="cafe\u0301/a.jpg")
    assert evaluate(graph, annotations=annotations)[1]["R@20"] == 50


def test_a_result_names_its_protocol_and_says_when_zero_shot_does_not_apply(
    evaluate, tmp_path, capsys
):
    seen = annotation_file()
    _, report = evaluate(record(), more=[f"--train={write_json(tmp_path / 'train.json', seen)}"])
    keys = {"task", "graph_constraint", "averaging", "iou", "relation_nms", "split", "images"}
    assert keys <= {key for key, value in report["protocol"].items() if value}
    assert report["zR@20"] is None and "not applicable" in capsys.readouterr().out

    seen["rel_annotations"].pop()
    (tmp_path / "out.json").unlink()
    flag = f"--train={write_json(tmp_path / 'train.json', seen)}"
    _, report = evaluate(record((0, 2, "wearing", 0.9)), more=[flag])
    assert (report["zR@20"], report["protocol"]["zero_shot"]["unseen_relations"]) == (100, 1)


@given(st.randoms(use_true_random=True))
def test_any_list_of_rows_scores_as_the_obvious_way_does(tmp_path_factory, rng):
    """Rows come unranked and pairs repeat. Both evaluators must rank, and keep each pair's best."""
    annotations, names = annotation_file(), ["riding", "wearing"]
    objects = record()["objects"] + [{"box": [50, 0, 60, n], "label": "hat"} for n in range(4)]
    rows = [(*rng.sample(range(7), 2), rng.choice(names), rng.random()) for _ in range(90)]
    best = {(s, o): (score, (s, o, p)) for s, o, p, score in sorted(rows, key=lambda row: row[3])}
    top = [row for _, row in sorted(best.values(), reverse=True)[:20]]
    expected = 50 * (((0, 1, "riding") in top) + ((0, 2, "wearing") in top))

    folder, graph = tmp_path_factory.getbasetemp(), record(*rows, objects=objects)
    files = write_json(folder / "truth.json", annotations), write_json(folder / "g.jsonl", graph)
    assert evaluate_files(*files, "sgdet")["R@20"] == expected
    assert in_detectron2(files[0], graph)["R@20"] == expected


def in_detectron2(annotations, graph, change=lambda graph: None):
    truth = read_annotations(annotations)
    register_images("distrusted", truth.images, truth.vocabulary)
    names = {"predicates": truth.vocabulary.predicates, "width": 64, "height": 48}
    change(graph := SceneGraph.from_dict(graph | names))
    evaluator = SceneGraphEvaluator("distrusted", "sgdet")
    evaluator.process([{"image_id": 1}], [{"scene_graph": graph}])
    return evaluator.evaluate()["scene_graph"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda graph: graph.scores.fill_(float("nan")), "NaN"),
        (lambda graph: graph.predicate_scores.fill_(float("inf")), "NaN"),
        (lambda graph: graph.pairs.fill_(-1), "outside its 3 objects"),
        (lambda graph: graph.predicates.fill_(3), "outside"),
        (lambda graph: graph.instances.pred_classes.fill_(3), "a class is outside"),
    ],
)
def test_detectron2s_evaluator_refuses_a_faulty_graph(tmp_path, change, cause):
    truth = write_json(tmp_path / "truth.json", annotation_file())
    with pytest.raises(InputError, match=cause):
        in_detectron2(truth, record((0, 1, "riding", 0.9)), change)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, newline):
    lines = "\n\n".join(map(json.dumps, [record(image_id=9), record((0, 1, "riding", 0.9))]))
    (tmp_path / "g.jsonl").write_text(lines, "utf-8-sig", newline=newline)
    truth = write_json(tmp_path / "truth.json", annotation_file())
    assert evaluate_files(truth, tmp_path / "g.jsonl", "predcls")["R@20"] == 50


def test_a_copy_of_an_object_gives_its_pair_no_second_try(evaluate):
    objects = record()["objects"][:2] * 2
    graph = record((0, 1, "wearing", 0.9), (2, 3, "riding", 0.8), objects=objects)
    assert evaluate(graph, task="sgdet")[1]["R@20"] == 0


@pytest.mark.parametrize("protocol", ["vg", "openimages"])
def test_leaving_out_an_image_of_false_alarms_raises_no_number(tmp_path, protocol):
    annotations = annotation_file()
    annotations["images"].append({"id": 2, "file_name": "b.jpg", "width": 64, "height": 48})
    truth = write_json(tmp_path / "truth.json", annotations)
    right, wrong = (
        record((0, 1, "riding", p, [1 - p, p, 0]), image_id=n) for n, p in ((1, 0.5), (2, 1))
    )
    reports = []
    for records in ([right, wrong], [right]):
        (tmp_path / "g.jsonl").write_text("\n".join(map(json.dumps, records)))
        reports.append(evaluate_files(truth, tmp_path / "g.jsonl", "sgdet", protocol=protocol))
    whole, part = reports
    assert whole["AP50"] > 0 and part["AP50"] is None
    assert all(value <= whole[key] for key, value in part.items() if isinstance(value, float))
