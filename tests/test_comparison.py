"""`sgg-d2 compare`."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from helpers import annotation_file, image_labels, write_json
from PIL import Image

from sgg_d2.analysis.comparison import Verdict, compare
from sgg_d2.analysis.drawing import BLUE, GRAY, GREEN, PURPLE, RED, diagram_of
from sgg_d2.cli import main
from sgg_d2.evaluation import Prediction, SceneGraphMetrics
from sgg_d2.labels import TASKS, Vocabulary

VOCABULARY = Vocabulary.of(["man", "horse", "hat"], ["on", "riding", "wearing"])
MAN, HORSE, HAT = range(3)
ON, RIDING, WEARING = 1, 2, 3
IS_TAIL = np.array([False, False, True, True])
BOXES = [[10, 5, 20, 25], [5, 20, 45, 45], [12, 1, 18, 6]]


def prediction(relations, boxes=BOXES, classes=(MAN, HORSE, HAT)):
    rows = np.array(relations, int).reshape(-1, 3)
    return Prediction(np.array(boxes, float), np.array(classes), np.ones(len(boxes)), rows)


def judge(annotated, predicted, task="predcls", **options):
    truth = image_labels(BOXES, [MAN, HORSE, HAT], annotated)
    return compare(predicted, truth, task, IS_TAIL, **options)


def verdicts(comparison):
    return {(e.subject, e.object, e.predicate): e.verdict for e in comparison.edges}


def legend(diagram):
    return [key.text for keys in diagram.legend for key in keys]


def test_each_verdict_has_its_style():
    comparison = judge(
        [(HAT, MAN, ON), (MAN, HORSE, RIDING), (MAN, HAT, WEARING), (HORSE, MAN, ON)],
        prediction([(HAT, MAN, ON), (MAN, HORSE, RIDING), (MAN, HAT, ON), (HAT, HORSE, ON)]),
        plausible=[(HAT, HORSE, ON), (HORSE, HAT, WEARING)],
    )

    diagram = diagram_of(comparison, VOCABULARY)

    names = [label.text for label in diagram.objects]
    assert [
        (names[subject], label.text, label.note, names[object_], label.color, label.dashed)
        for label, (subject, object_) in zip(diagram.relations, diagram.pairs, strict=True)
    ] == [
        ("hat #2", "on", "", "man #0", GREEN, False),
        ("man #0", "riding", "", "horse #1", BLUE, False),
        ("man #0", "on", "true: wearing", "hat #2", RED, False),
        ("horse #1", "on", "", "man #0", GRAY, True),
        ("hat #2", "on", "", "horse #1", PURPLE, False),
        ("horse #1", "wearing", "", "hat #2", RED, True),
    ]
    assert diagram.boxes.tolist() == [BOXES[HAT], BOXES[MAN], BOXES[HORSE]]
    assert legend(diagram) == [f"{verdict.value}: 1" for verdict in Verdict] + ["R@50: 50.0%."]


def test_predictions_beyond_the_top_k_do_not_count():
    predicted = prediction([(HAT, HORSE, ON), (MAN, HORSE, RIDING), (MAN, HAT, ON)])

    comparison = judge([(MAN, HORSE, RIDING), (MAN, HAT, WEARING)], predicted, top_k=1)

    assert set(verdicts(comparison).values()) == {Verdict.MISSED}
    assert (comparison.recall, comparison.unjudged) == (0, 1)


def test_one_of_a_pairs_predicates_is_not_wrong_and_repeats_are_drawn_once():
    annotated = [(MAN, HORSE, ON), (MAN, HORSE, ON), (MAN, HORSE, RIDING)]

    comparison = judge(annotated, prediction([(MAN, HORSE, ON)]))

    assert [edge.verdict for edge in comparison.edges] == [Verdict.HEAD, Verdict.MISSED]
    assert comparison.recall == pytest.approx(200 / 3)


def test_a_plausible_prediction_is_neither_wrong_nor_recalled():
    annotated, accepted = (MAN, HORSE, RIDING), (MAN, HORSE, ON)

    comparison = judge([annotated], prediction([accepted]), plausible=[accepted, annotated])

    assert verdicts(comparison) == {annotated: Verdict.MISSED, accepted: Verdict.PLAUSIBLE}
    assert comparison.recall == 0


@pytest.mark.parametrize(
    ("task", "verdict", "note"),
    [
        ("predcls", Verdict.TAIL, ""),
        ("sgcls", Verdict.MISSED, "seen as hat"),
        ("sgdet", Verdict.MISSED, "not detected"),
    ],
)
def test_an_object_of_the_wrong_class_is_pointed_out(task, verdict, note):
    row = (MAN, HORSE, RIDING)

    comparison = judge([row], prediction([row], classes=[MAN, HAT, HAT]), task)

    assert verdicts(comparison) == {row: verdict}
    assert [label.note for label in diagram_of(comparison, VOCABULARY).objects] == ["", note]


def test_detections_are_matched_by_box_and_a_hit_outweighs_an_earlier_mistake():
    boxes = [[6, 21, 45, 45], [10, 5, 20, 24], [10, 6, 20, 25]]
    predicted = prediction([(1, 0, ON), (2, 0, RIDING)], boxes, [HORSE, MAN, MAN])

    (edge,) = judge([(MAN, HORSE, RIDING)], predicted, "sgdet").edges

    assert (edge.subject, edge.object, edge.verdict, edge.rank) == (MAN, HORSE, Verdict.TAIL, 1)


@pytest.mark.parametrize("task", TASKS)
def test_hits_agree_with_the_evaluator(task):
    rng = np.random.default_rng(0)
    pairs = list(permutations(range(7), 2))
    for _ in range(10):
        boxes = rng.integers(0, 8, (7, 4)) + np.array([0, 0, 15, 15])
        annotated, rows = (np.c_[rng.permutation(pairs), rng.integers(1, 4, 42)] for _ in range(2))
        truth = image_labels(boxes, rng.integers(3, size=7), annotated[:15])
        predicted = prediction(rows, boxes, rng.integers(3, size=7))
        if task == "sgdet":
            predicted = replace(predicted, boxes=predicted.boxes + rng.integers(-3, 4, (7, 4)))
        metrics = SceneGraphMetrics(task, VOCABULARY)
        metrics.add(predicted, truth)

        comparison = compare(predicted, truth, task, IS_TAIL, top_k=20)

        hits = sum(edge.verdict in (Verdict.HEAD, Verdict.TAIL) for edge in comparison.edges)
        assert [comparison.recall, 100 * hits / 15] == pytest.approx([metrics.report()["R@20"]] * 2)


def test_a_limit_keeps_every_kind_of_verdict_and_says_what_is_left_out():
    hits = [(MAN, HORSE, ON), (HAT, MAN, ON), (HAT, HORSE, ON)]
    comparison = judge([*hits, (MAN, HAT, WEARING)], prediction(hits))

    diagram = diagram_of(comparison, VOCABULARY, max_relations=2)

    assert [label.color for label in diagram.relations] == [GREEN, GRAY]
    assert {"correct, head predicate: 3", "2 of 4 relations are left out."} <= set(legend(diagram))


@pytest.fixture
def run(tmp_path):
    """Compare a.jpg, in which a man rides a horse and wears a hat, and a second, bare image."""
    (photos := tmp_path / "photos").mkdir()
    for path in (photos / "a.jpg", photos / "b.jpg", tmp_path / "b.jpg", tmp_path / "a.jpg"):
        Image.new("RGB", (64, 48), "gray").save(path)

    def command(*more, second="b.jpg", predicted=(1, 2), plausible=None):
        content = annotation_file()
        content["images"].append({"id": 2, "file_name": second, "width": 64, "height": 48})
        truth = write_json(tmp_path / "truth.json", content)
        objects = [{"box": b, "label": n} for b, n in zip(BOXES, VOCABULARY.objects, strict=True)]
        keys = ("subject", "object", "predicate", "score")
        rows = [
            dict(zip(keys, r, strict=True)) for r in [(0, 2, "wearing", 1), (2, 1, "riding", 1)]
        ]
        graphs = {1: {"objects": objects, "relations": rows}, 2: {"objects": [], "relations": []}}
        lines = tmp_path / "graphs.jsonl"
        lines.write_text("".join(json.dumps({"image_id": i} | graphs[i]) + "\n" for i in predicted))
        flags = [f"--annotations={truth}", f"--train={truth}", f"--predictions={lines}"]
        flags += ["--task=predcls", f"--output={tmp_path / 'out'}"]
        if plausible is not None:
            flags.append(f"--plausible={write_json(tmp_path / 'plausible.json', plausible)}")
        status = main(["compare", str(photos), *flags, *more])
        return status, sorted(p.relative_to(tmp_path).as_posix() for p in tmp_path.rglob("*.png"))

    return command


def entry(**changes):
    return {"image": "a.jpg", "subject": 2, "object": 1, "predicate": "riding"} | changes


def test_every_image_is_drawn_and_none_is_overwritten(run, tmp_path):
    assert run(plausible=[entry()]) == (0, ["out/a.jpg.png", "out/b.jpg.png"])

    drawing = tmp_path / "out/a.jpg.png"
    above_legend = np.asarray(Image.open(drawing).convert("RGB"))[:700]
    for color, shown in ((BLUE, True), (PURPLE, True), (GREEN, False), (RED, False)):
        assert (above_legend == list(bytes.fromhex(color[1:]))).all(axis=2).any() == shown
    drawing.write_text("mine")
    assert run()[0] == 2 and drawing.read_text() == "mine"
    assert run("--overwrite", "--images=1")[0] == 0 and drawing.read_bytes() != b"mine"


@pytest.mark.parametrize("image", ["2", "b.jpg"])
def test_images_are_chosen_by_id_or_name(image, run):
    assert run("--images", image, predicted=[2]) == (0, ["out/b.jpg.png"])


def test_a_file_name_cannot_leave_the_output_folder(run):
    assert run("--images=2", second="../b.jpg") == (0, ["out/b.jpg.png"])


def test_an_unreadable_photo_does_not_stop_the_rest(run, tmp_path, capsys):
    (tmp_path / "photos/a.jpg").write_text("no photo")
    assert run() == (1, ["out/b.jpg.png"])
    assert "a.jpg: not a readable image" in capsys.readouterr().err


def test_an_image_without_a_graph_is_named(run, capsys):
    assert run(predicted=[2]) == (1, ["out/b.jpg.png"])
    assert "have no graph: a.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"second": "../a.jpg"}, "several images would be drawn as"),
        ({"predicted": [1, 2, 1]}, "appears twice"),
        ({"plausible": entry()}, "not a JSON list of relations"),
        ({"plausible": [entry(image=9)]}, "no image whose id or file_name is '9'"),
        ({"plausible": [entry(), entry(object=3)]}, "entry 2: it joins objects 2 and 3"),
        ({"plausible": [entry(subject=-1)]}, "numbered from 0"),
        ({"plausible": [entry(predicate="ridng")]}, "Did you mean 'riding'?"),
        ({"plausible": [entry(predicate="__background__")]}, "unknown predicate"),
    ],
)
def test_bad_input_is_explained_before_anything_is_drawn(options, message, run, capsys):
    assert run(**options) == (2, [])
    assert message in capsys.readouterr().err
