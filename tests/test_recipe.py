"""The parts of small/best, the balance and the pair filter."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from helpers import numbers, read_json, read_lines

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.checkpoint import load_bundle
from sgg_d2.cli import main
from sgg_d2.engine.averaging import WeightAverage
from sgg_d2.engine.combinations import check_combination
from sgg_d2.engine.resolve import resolve
from sgg_d2.evaluation import evaluate_files
from sgg_d2.labels import IGNORED
from sgg_d2.modeling import TimmBackbone
from sgg_d2.modeling.appearance import Contact
from sgg_d2.modeling.debias import Balance
from sgg_d2.modeling.debias.losses import Sigmoids
from sgg_d2.modeling.pairs import PairSampler
from sgg_d2.settings import load_config

BOXES = [[x, y, x + 20, y + 24] for x, y in itertools.product((5, 35, 70), (4, 30, 80))]
LABELS = ["ball", "ring", "cone"] * 3


@pytest.fixture(scope="module")
def run(data, tiny, tmp_path_factory):
    """The recipe with a filter, on demo scenes."""
    run = tmp_path_factory.mktemp("recipe")
    flags = [f"--data={data}", f"--output={run}", "--config=demo/shapes+best+pair_filter"]
    more = """
        MODEL.RELATION.FC_DIM 32  MODEL.RELATION.CONTEXT.HIDDEN_DIM 32  SOLVER.MAX_ITER 200
        MODEL.RELATION.FREQUENCY_BIAS False  MODEL.TIMM.NAME test_resnet  SOLVER.BASE_LR 0.01
        SOLVER.DETECTOR.ITER_FACTOR 0.001  MODEL.RELATION.CONTEXT.DROPOUT 0.0
    """
    assert main(["train", *flags, "--task=predcls", *tiny, *more.split()]) == 0
    return run


def test_the_balance_weighs_by_counts_and_keeps_each_pairs_total():
    balance, probs = Balance([15, 0], 0.5), torch.tensor([[0.5, 0.3, 0.1]])
    (weighed,) = balance(probs)
    assert weighed[2] / weighed[1] == pytest.approx(4 * 0.1 / 0.3)
    assert weighed.sum() == pytest.approx(0.9)
    torch.testing.assert_close(balance(balance(probs, 0.2), 0.3), balance(probs))


def test_sigmoids_ask_for_every_predicate_of_a_pair_and_discount_the_unlabelled():
    loss, logits = Sigmoids(background_weight=0.25), torch.tensor([[0.0, 1, 2], [1, 0, 0]])
    chances = torch.tensor([[1.0, 2], [-1, -1]]).sigmoid()
    expected = -(chances[0].log().sum() + 0.25 * (1 - chances[1]).log().sum()) / 1.25
    assert loss(logits, torch.tensor([[0, 1, 1], [0, 0, 0]])) == pytest.approx(expected)
    shares = torch.tensor([(1 - chances[0]).prod(), *chances[0]])
    torch.testing.assert_close(loss.probabilities(logits)[0], shares / shares.sum())


@pytest.mark.parametrize("detected", [False, True])
def test_a_sampled_pair_carries_all_its_predicates(detected):
    sampler = PairSampler(99, 0.5, 4, flagged=4)
    relations = torch.tensor([[0, 1, 1], [0, 1, 3], [2, 1, 2], [1, 0, IGNORED]])
    rows = sampler.on_annotations(relations, 3)
    if detected:
        boxes, classes = torch.tensor(BOXES[:3]).float(), torch.arange(3)
        annotated = Instances((128, 128), gt_boxes=Boxes(boxes), gt_classes=classes)
        found = Instances((128, 128), boxes=boxes + 1, target_labels=classes)
        rows = sampler.on_detections(relations, annotated, found)
    flags = {(s, o): own for s, o, _, *own in rows.tolist() if any(own)}
    assert len(rows) == 5 and flags == {(0, 1): [0, 1, 0, 1], (2, 1): [0, 0, 1, 0]}


@pytest.mark.parametrize(
    ("second", "between", "union"),
    [([40, 16, 56, 48], (32, 28), (32, 28)), ([16, 24, 56, 56], (20, 32), (32, 32))],
)
def test_a_pair_is_seen_where_its_two_meet_and_as_a_whole(second, between, union):
    contact = Contact(ShapeSpec(channels=2, stride=4), 4, width=2, dropout=0)
    contact.read = torch.nn.Identity()
    centres = torch.arange(16) * 4 + 2.0  # each cell holds its own x and y
    level = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
    batch = SimpleNamespace(
        boxes=torch.tensor([[8.0, 8, 24, 40], second]), image_index=torch.tensor([1, 1])
    )
    means = 2 * contact(torch.stack([0 * level, level]), batch, torch.tensor([[0, 1], [1, 0]]))
    assert means.tolist() == [pytest.approx([*between, *union])] * 2


def test_a_vision_transformer_gives_maps_of_each_stride():
    stages = {"out_features": ["res3", "res5"], "pretrained": False}
    backbone = TimmBackbone(name="test_vit", square=64, **stages)
    maps, shapes = backbone(torch.randn(2, 3, 96, 160)), backbone.output_shape()
    for name, shape in shapes.items():
        assert maps[name].shape == (2, shape.channels, 96 // shape.stride, 160 // shape.stride)
    for name, square in (("test_vit", 0), ("test_resnet", 64)):
        with pytest.raises(InputError, match="does not suit"):
            TimmBackbone(name=name, square=square, **stages)


@pytest.mark.parametrize(("given", "epochs", "steps"), [(0, 30, 300), (0, 1, 200), (7, 30, 7)])
def test_the_schedule_follows_the_number_of_images(data, tiny, given, epochs, steps):
    solver = ["SOLVER.MAX_ITER", given, "SOLVER.EPOCHS", epochs, "DATASETS.FOLDER", str(data)]
    assert steps == resolve(load_config("demo/shapes", [*tiny, *solver]), None)[0].SOLVER.MAX_ITER


def test_a_higher_balance_chooses_rarer_predicates(run, photo):
    def mean_count(balance):
        predictor = SceneGraphPredictor(run / "model", balance=balance)
        counts = torch.tensor([0, *predictor.cfg.MODEL.RELATION.PREDICATE_COUNTS])
        return counts[predictor(photo, BOXES, LABELS).predicates].float().mean()

    assert mean_count(0) > mean_count(None) > mean_count(2)
    with pytest.raises(InputError, match="from 0 to 2"):
        mean_count(float("nan"))


def test_tune_scores_each_balance_as_predicting_with_it_would(run, data, tmp_path):
    tuned = tmp_path / "tuned"
    flags = [f"--model={run / 'model'}", f"--data={data}", "--precision=fp32"]
    assert main(["tune", *flags, f"--output={tuned}"]) == 0
    result = read_json(tuned / "balance.json")
    rows = {row["balance"]: row for row in result["grid"]}
    assert result["chosen"] == load_bundle(tuned)[1].MODEL.RELATION.BALANCE
    assert rows[result["chosen"]]["F@50"] == max(row["F@50"] for row in rows.values())
    assert rows[result["before"]]["mR@50"] == numbers(run / "val_metrics.json")["mR@50"]
    for balance in (0, 1.2):
        lines = tmp_path / f"{balance}.jsonl"
        given = [f"--boxes={data / 'val.json'}", f"--output={lines}", f"--balance={balance}"]
        assert main(["predict", str(data / "images"), flags[0], flags[2], *given, "--scores"]) == 0
        report = evaluate_files(data / "val.json", lines, "predcls")
        assert all(
            report[k] == pytest.approx(rows[balance][k]) for k in ("R@20", "mR@20", "ngR@20")
        )


def test_the_filter_keeps_the_pairs_that_the_head_ranks_best(run, data, tmp_path):
    def best_pairs(keep):
        lines = tmp_path / f"{keep}.jsonl"
        flags = [f"--model={run / 'model'}", f"--boxes={data / 'train.json'}", f"--output={lines}"]
        assert main(["predict", str(data / "images"), *flags, f"--keep-pairs={keep}"]) == 0
        return [[(x["subject"], x["object"]) for x in r["relations"]] for r in read_lines(lines)]

    every, few = best_pairs(0), best_pairs(3)
    assert {len(pairs) for pairs in few} == {3} and min(map(len, every)) >= 12
    assert sum(all_[0] in kept for all_, kept in zip(every, few, strict=True)) >= 15  # chance: 5


def test_a_filter_changes_no_kept_pairs_scores_even_in_a_batch(train, photo, tmp_path):
    assert train(tmp_path, "--task=predcls", options="+pair_filter") == 0
    every, few = (
        SceneGraphPredictor(tmp_path / "model", keep_pairs=n, precision="fp32") for n in (0, 5)
    )
    items = [(photo, BOXES[:n], LABELS[:n]) for n in (9, 0, 2, 6)]
    for item, graph in zip(items, few.stream(items, batch_size=4), strict=True):
        whole = every(*item)
        scores = dict(zip(map(tuple, whole.pairs.tolist()), whole.scores.tolist(), strict=True))
        assert len(graph) == min(5, len(whole))
        expected = [scores[pair] for pair in map(tuple, graph.pairs.tolist())]
        assert graph.scores.tolist() == pytest.approx(expected, rel=1e-4)


def test_a_model_without_a_filter_says_so(predcls_run):
    with pytest.raises(InputError, match=r"\+pair_filter"):
        SceneGraphPredictor(predcls_run / "model", keep_pairs=9)


def test_the_average_follows_the_weights_and_a_longer_run_goes_on_from_the_last_ones():
    layer = torch.nn.Linear(1, 1, bias=False)
    hook, seen = WeightAverage(layer, 2), []
    layer.weight.data.zero_()
    for step, last in enumerate([3, 3, 3, 4]):
        hook.trainer = SimpleNamespace(iter=step, max_iter=last)
        hook.before_step()
        layer.weight.data.add_(4)
        hook.after_step()
        seen.append(layer.weight.item())
    assert seen == [4, 8, ((4 + 8) / 2 + 12) / 2, (9 + 16) / 2]


@pytest.mark.parametrize(
    "name", ["longtail/digits+sigmoid", "small/best+gcl", "small/best+late_spatial"]
)
def test_what_would_have_no_effect_or_meaning_is_refused(name):
    with pytest.raises(InputError, match="do not go together"):
        check_combination(load_config(name), over_objects=name.startswith("longtail"))
