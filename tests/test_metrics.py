"""The accumulators, against hand-worked cases and slow obvious versions."""

import contextlib
import io

import numpy as np
import pytest
from helpers import image_labels
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgg_d2.evaluation import Prediction, SceneGraphMetrics
from sgg_d2.labels import Vocabulary
from sgg_d2.statistics import TrainingStatistics

VOCABULARY = Vocabulary.of(["a", "b"], ["p", "q", "r"])
seeds = st.integers(0, 2**32 - 1)


def random_case(rng, image_id):
    count = rng.integers(2, 9)
    corners = rng.integers(0, 12, (count, 2))
    boxes = np.c_[corners, corners + rng.integers(8, 20, (count, 2))]
    relations = np.c_[rng.integers(0, count, (5, 2)), rng.integers(1, 4, 5)][: rng.integers(1, 6)]
    truth = image_labels(boxes, rng.integers(0, 2, count), relations, image_id)

    pairs = rng.permutation([(s, o) for s in range(count) for o in range(count) if s != o])
    probs = rng.dirichlet(np.ones(4), len(pairs))
    rows = np.c_[pairs, probs[:, 1:].argmax(axis=1) + 1]
    classes = np.where(rng.random(count) < 0.8, truth.classes, 1 - truth.classes)
    return Prediction(
        boxes + rng.normal(0, 1, boxes.shape), classes, rng.random(count), rows, probs
    ), truth


def slow_iou(a, b):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared / (area(*a) + area(*b) - shared)


def slow_recall(prediction, truth, candidates):
    def same(i, j):
        near = slow_iou(prediction.boxes[i], truth.boxes[j]) >= 0.5
        return near and prediction.classes[i] == truth.classes[j]

    hit = [
        any(p == gp and same(s, gs) and same(o, go) for s, o, p in candidates)
        for gs, go, gp in truth.relations
    ]
    return 100 * np.mean(hit)


def score(cases, **options):
    metrics = SceneGraphMetrics("sgdet", VOCABULARY, **options)
    for case in cases:
        metrics.add(*case)
    return metrics


@given(seeds)
def test_recalls_equal_the_slow_version(seed):
    prediction, truth = random_case(np.random.default_rng(seed), 1)
    offers = [
        (prediction.scores[s] * prediction.scores[o] * probs[p], (s, o, p))
        for (s, o, _), probs in zip(prediction.relations, prediction.predicate_scores, strict=True)
        for p in (1, 2, 3)
    ]
    unconstrained = [row for _, row in sorted(offers, reverse=True)]
    report = score([(prediction, truth)]).report()
    for k in (20, 50, 100):
        assert report[f"R@{k}"] == pytest.approx(
            slow_recall(prediction, truth, prediction.relations[:k])
        )
        assert report[f"ngR@{k}"] == pytest.approx(
            slow_recall(prediction, truth, unconstrained[:k])
        )


@given(seeds, st.integers(0, 6))
def test_merged_ranks_equal_one_process(seed, cut):
    rng = np.random.default_rng(seed)
    cases = [random_case(rng, image_id) for image_id in range(6)]
    merged = score(cases[cut:])
    merged.merge(score(cases[:cut]))
    for key, value in score(cases).report().items():
        assert merged.report()[key] == (value if key == "protocol" else pytest.approx(value))


@pytest.mark.parametrize("seed", range(5))
def test_ap50_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    cases = [random_case(rng, image_id) for image_id in range(8)]

    def record(image_id, box, category, **more):
        size = (box[2:] - box[:2] + 1).tolist()
        return {
            "image_id": image_id,
            "category_id": int(category),
            "bbox": [*box[:2], *size],
            **more,
        }

    true = [
        record(t.image_id, *row, area=100, iscrowd=0)
        for _, t in cases
        for row in zip(t.boxes, t.classes, strict=True)
    ]
    found = [
        record(t.image_id, box, category, score=value)
        for p, t in cases
        for box, category, value in zip(p.boxes, p.classes, p.scores, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": t.image_id} for _, t in cases],
            "categories": [{"id": 0}, {"id": 1}],
            "annotations": [row | {"id": id_} for id_, row in enumerate(true, start=1)],
        }
        coco.createIndex()
        scorer = COCOeval(coco, coco.loadRes(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    assert score(cases).report()["AP50"] == pytest.approx(100 * scorer.stats[1])


def test_derived_metrics_on_a_hand_worked_case():
    boxes = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]
    truth = image_labels(boxes, [0, 0, 1], [[0, 1, 1], [1, 0, 1], [0, 2, 2], [1, 2, 3]])
    rows = np.array([[0, 1, 1], [1, 0, 1], [0, 2, 2]])
    seen = image_labels(boxes, [0, 0, 1], [[0, 1, 1], [0, 1, 1], [0, 2, 3]])
    case = Prediction(truth.boxes, truth.classes, np.ones(3), rows), truth

    report = score([case], statistics=TrainingStatistics([seen], VOCABULARY)).report()

    assert report["R@20"] == 75
    assert report["mR@20"] == pytest.approx(200 / 3)  # p and q are found, r is not
    assert report["F@20"] == pytest.approx(1200 / 17)
    assert report["MR@20"] == pytest.approx(425 / 6)
    assert (report["HR@20"], report["TR@20"]) == (100, 50)  # p alone is head
    assert report["zR@20"] == 100  # only (a, q, b) is unseen
    assert "ngR@20" not in report
    assert (
        score([case], statistics=TrainingStatistics([truth], VOCABULARY)).report()["zR@20"] is None
    )
