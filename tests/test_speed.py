"""Each fast path against the plain one, and the benchmark's plumbing. Nothing here is timed."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from detectron2.layers import ROIAlign
from detectron2.modeling import build_backbone
from detectron2.structures import Instances
from helpers import read_json, read_lines
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sgg_d2 import SceneGraphPredictor, kernels
from sgg_d2.benchmark import jobs
from sgg_d2.benchmark.run import Benchmark
from sgg_d2.checkpoint import load_bundle
from sgg_d2.cli import main
from sgg_d2.data.mapper import View, image_input
from sgg_d2.engine.streaming import in_batches
from sgg_d2.evaluation import Prediction
from sgg_d2.labels import box_iou
from sgg_d2.modeling import RelationBatch
from sgg_d2.modeling.fourier import FourierConv
from sgg_d2.modeling.frozen import FoldedCopy
from sgg_d2.modeling.nms import late_nms, relation_nms
from sgg_d2.modeling.pairs import all_pairs
from sgg_d2.modeling.pooling import GatherAlign
from sgg_d2.modeling.union import distinct_unions
from sgg_d2.settings import load_config

seeds = st.integers(0, 2**31)


@given(seeds, st.booleans(), st.integers(1, 3), st.integers(1, 9), st.integers(0, 6))
def test_gathering_equals_roi_align_with_its_gradients(seed, aligned, ratio, side, count):
    """Boxes may be empty, or reach outside the map."""
    torch.manual_seed(seed)
    level = torch.randn(2, 3, side, 7, requires_grad=True)
    corners = (60 * torch.rand(count, 2, 2) - 15).sort(dim=1).values
    corners[:1, 1] = corners[:1, 0]
    rois = torch.cat([torch.randint(2, (count, 1)), corners.flatten(1)], dim=1)
    results = [kind((4, 4), 0.25, ratio, aligned)(level, rois) for kind in (GatherAlign, ROIAlign)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    weights = torch.randn_like(results[0])
    gradients = [torch.autograd.grad(result, level, weights) for result in results]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("ratio", [0, 2])
def test_a_bf16_map_does_not_round_the_boxes(ratio):
    level = (torch.arange(1100) == 1001).expand(1, 1, 2, -1).bfloat16()
    pooled = GatherAlign((1, 1), 1, ratio, True)(level, torch.tensor([[0.0, 1001, 0, 1002, 1]]))
    assert pooled.dtype == torch.bfloat16 and pooled.item() >= 0.75


@pytest.mark.parametrize("size", [1, 2, 4, 7])
def test_the_fourier_convolution_equals_the_plain_one(size):
    conv, maps = nn.Conv2d(5, 3, 3, padding=1), torch.randn(6, 5, size, size)
    torch.testing.assert_close(FourierConv(conv, size, torch.float32)(maps), conv(maps))


@pytest.mark.parametrize("has_bias", [True, False])
def test_onednns_linear_equals_torchs_with_its_gradients(monkeypatch, has_bias):
    monkeypatch.setattr(kernels, "LEAST_WORK", 1)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((5, 2, 4), (3, 8), (3,))]
    arguments = [leaves[0][:, 0], leaves[1][:, 4:], leaves[2]][: 2 + has_bias]
    with kernels.fast_linear(torch.device("cpu")):
        fast = F.linear(*arguments)
    assert ("_Linear" in fast.grad_fn.name()) == torch.backends.mkldnn.is_available()
    results = [fast, F.linear(*arguments)]
    gradients = [torch.autograd.grad(x.square().sum(), arguments) for x in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients)


def test_the_folded_backbone_follows_the_original_and_leaves_it_unchanged():
    narrow = [
        "DEPTH",
        "50",
        "NUM_GROUPS",
        "2",
        "WIDTH_PER_GROUP",
        "2",
        "RES2_OUT_CHANNELS",
        "8",
        "STEM_OUT_CHANNELS",
        "4",
    ]
    overrides = [f"MODEL.RESNETS.{x}" if x.isupper() else x for x in narrow]
    network, folded = build_backbone(load_config("VG/penet", overrides)).eval(), FoldedCopy()
    assert folded(network, torch.float32) is network  # while it trains
    network.requires_grad_(False)
    image = torch.randn(1, 3, 64, 64)
    for _ in range(2):
        state = {
            key: 0.3 + 0.5 * torch.rand_like(value) if "norm" in key else value.clone()
            for key, value in network.state_dict().items()
        }
        network.load_state_dict(state)
        fast = folded(network, torch.float32)
        torch.testing.assert_close(fast(image), network(image), atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(dict(network.state_dict()), state, atol=0, rtol=0)
        assert fast is folded(network, torch.float32) and "norm" not in str(
            fast.state_dict().keys()
        )


def random_boxes(*shape):
    """Few enough different ones that many coincide."""
    return (10.0 * torch.randint(3, (*shape, 2, 2))).sort(dim=-2).values.flatten(-2)


@given(seeds, st.integers(0, 5), st.integers(0, 5))
def test_distinct_unions_are_torchs_unique_rows(seed, first, second):
    torch.manual_seed(seed)
    batch = RelationBatch([first, second], random_boxes(first + second), *[torch.empty(0)] * 3)
    pairs = torch.cat([all_pairs(first, "cpu"), all_pairs(second, "cpu") + first])
    rois, rows = distinct_unions(batch, pairs)
    ends = batch.boxes[pairs]
    expected = [batch.image_index[pairs[:, :1]], ends[..., :2].amin(1), ends[..., 2:].amax(1)]
    assert rois[rows].tolist() == torch.cat(expected, dim=1).tolist()
    assert rois.tolist() == sorted(map(list, {*map(tuple, rois.tolist())}))


def plain_assign(probs, are_rivals):
    remaining, labels = probs.clone(), [None] * len(probs)
    for _ in labels:
        row, label = divmod(int(remaining.argmax()), probs.shape[1])
        labels[row] = label
        for other in range(len(probs)):
            if labels[other] is None and are_rivals(row, other, label):
                remaining[other, label] = 0
        remaining[row] = -1
    return labels


@given(seeds, st.integers(0, 6))
def test_both_suppressions_equal_the_plain_loop(seed, count):
    torch.manual_seed(seed)
    probs, boxes = torch.rand(count, 3), random_boxes(count, 3)
    iou = [box_iou(*[boxes[:, label].numpy()] * 2) for label in range(3)]
    expected = plain_assign(probs, lambda i, j, label: iou[label][i, j] >= 0.5)
    assert late_nms(probs, boxes, 0.5).tolist() == expected

    pairs, classes = all_pairs(count, "cpu"), torch.randint(2, (count,))
    alike = torch.from_numpy(iou[0] >= 0.6) & (classes[:, None] == classes)
    probs = torch.rand(len(pairs), 3)
    expected = plain_assign(probs, lambda i, j, _: alike[pairs[i], pairs[j]].all())
    assert relation_nms(probs, pairs, boxes[:, 0], classes).tolist() == expected


@given(seeds, st.integers(1, 40), st.sampled_from([np.float32, np.float64]))
def test_the_best_offers_are_those_of_sorting_every_row(seed, limit, dtype):
    """The pairs' chosen predicates need not be their best, and an object may score zero."""
    rng, pairs = np.random.default_rng(seed), all_pairs(6, "cpu").numpy()
    probs, scores = rng.dirichlet([0.3] * 5, 30).astype(dtype), rng.random(6) * (np.arange(6) > 0)
    relations = np.column_stack([pairs, rng.integers(1, 5, 30)])
    offered = Prediction(np.empty((6, 4)), np.empty(6), scores, relations, probs).offers(limit)[1]
    every = (scores[pairs].prod(axis=1)[:, None] * probs[:, 1:]).ravel()
    assert offered.tolist() == sorted(every, reverse=True)[:limit]


def test_reading_ahead_keeps_the_order_and_holds_only_a_few():
    taken = []
    batches = in_batches(str, (taken.append(n) or n for n in range(50)), 3)
    assert next(batches) == ["0", "1", "2"] and len(taken) <= 10
    assert [item for batch in batches for item in batch] == list(map(str, range(3, 50)))


def test_batches_of_unlike_photos_give_each_photos_own_graph(sgdet_run):
    predictor = SceneGraphPredictor(sgdet_run / "model", precision="fp32", top_k=None)
    rng, boxes = np.random.default_rng(0), [[4, 4, 30, 30], [20, 10, 60, 50], [0, 0, 9, 9]]
    photos = [rng.integers(0, 256, (64, width, 3), np.uint8) for width in (64, 200, 64, 65, 200)]
    items = [*((photo, boxes) for photo in photos), (photos[0], boxes, ["ball"] * 3), (photos[2],)]
    for item, graph in zip(items, predictor.stream(items, batch_size=4), strict=True):
        alone = predictor(*item)
        assert graph.labels == alone.labels
        torch.testing.assert_close(graph.scores, alone.scores, atol=1e-5, rtol=1e-3)


def test_a_stream_may_reuse_its_frame_and_run_under_inference_mode(sgdet_run):
    frames = np.random.default_rng(0).integers(0, 256, (9, 64, 64, 3), np.uint8)
    buffer, boxes = np.empty_like(frames[0]), [[4, 4, 30, 30], [20, 10, 60, 50]]
    with torch.inference_mode():
        predictor = SceneGraphPredictor(sgdet_run / "model", precision="fp32", device="cpu")
        video = ((np.copyto(buffer, frame) or buffer, boxes) for frame in frames)
        for frame, graph in zip(frames, list(predictor.stream(video, 4)), strict=True):
            torch.testing.assert_close(graph.scores, predictor(frame, boxes).scores)


def test_predict_in_batches_keeps_the_order_of_graphs_and_failures(sgdet_run, data, tmp_path):
    photos = sorted((data / "images").iterdir())[:5]
    inputs = [*photos[:2], data / "images/absent.png", *photos[2:]]
    flags = [f"--model={sgdet_run / 'model'}", f"--output={tmp_path / 'graphs.jsonl'}"]
    assert main(["predict", *map(str, inputs), *flags, "--batch-size=2"]) == 1
    records = read_lines(tmp_path / "graphs.jsonl")
    assert [(r["file_name"], "error" in r) for r in records] == [
        (p.name, not p.exists()) for p in inputs
    ]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.03)])
def test_a_specialized_model_predicts_as_before(predcls_run, monkeypatch, precision, tolerance):
    for module in ("frozen", "features"):
        monkeypatch.setattr(f"sgg_d2.modeling.{module}.LARGE", 1)
    plain = load_bundle(predcls_run / "model", "cpu")[0]
    (fast := copy.deepcopy(plain)).specialize(precision)
    assert isinstance(fast.relation_head.regions.union.reduce, FourierConv)
    rgb = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    boxes = np.array([[4.0, 4, 30, 30], [20, 10, 60, 50], [0, 0, 9, 9]])
    inputs = [image_input(rgb, View(64, 64, "RGB"), boxes, np.arange(3))]
    scores = [model(inputs)[0]["scene_graph"].scores for model in (fast, plain)]
    torch.testing.assert_close(*scores, atol=tolerance, rtol=0)


class OnHost(torch.Tensor):
    """A tensor that has been copied from the device, or made from such."""


class Waits(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU."""

    NAMES = "item tolist numpy cpu nonzero unique bincount __bool__ __int__ __float__ __index__"

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        indices = args[1] if name in ("__getitem__", "__setitem__") else ()
        indices = indices if isinstance(indices, tuple) else (indices,)
        waits = name in self.NAMES.split() or any(
            getattr(x, "dtype", 0) == torch.bool for x in indices
        )
        if waits and OnHost not in types:
            self.counts[name] += 1
        result = function(*args, **kwargs or {})
        places = {"cpu": OnHost, "to": torch.Tensor}
        return result.as_subclass(places[name]) if name in places else result


@pytest.mark.parametrize("context", ["motifs", "vctree", "transformer", "gpsnet", "sha", "none"])
def test_the_host_waits_no_more_often_for_more_objects_or_chunks(build, context):
    model = build("sgdet", context, classifier="hp", PAIRS_PER_CHUNK=5, RELATION_NMS="standard")[0]
    head = model.eval().relation_head
    head.classifier.class_vectors()
    features, counts = {"res3": torch.randn(1, 128, 8, 8)}, []
    for count in (3, 12):
        boxes = (64 * torch.rand(count, 4, 2, 2)).sort(dim=2).values.flatten(2)
        objects = Instances((64, 64), boxes=boxes[:, 0], logits=torch.randn(count, 5))
        with torch.no_grad(), Waits() as waits:
            head(features, [objects])  # with relation NMS
            objects.class_boxes = boxes
            head(features, [objects])  # with late NMS
        counts.append(waits.counts)
    assert counts[0] == counts[1] and counts[0]["cpu"] > 0


def test_the_benchmark_runs_every_kind_of_job(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(Benchmark, "_apart", lambda self, function, job: function(job))
    monkeypatch.setattr(jobs, "build_backbone", lambda cfg: nn.Conv2d(3, 1, 1))
    names = ["sgdet", "predcls", "train-predcls", "loading", "evaluation"]
    flags = ["--config=demo/shapes", "--precision=fp32", "--repeats=1", "--objects=5"]
    settings = [
        *tiny[:-2],
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
        "0.001",
        "DATALOADER.CACHE.ENABLED",
        "False",
    ]
    assert main(["benchmark", *flags, f"--output={tmp_path / 'times.json'}", *settings]) == 0
    result = read_json(tmp_path / "times.json")
    rows = {row["job"]: row for row in result["jobs"]}
    assert list(rows) == names
    assert [rows[name]["objects"] for name in names[:2]] == [8, 5]
    assert "proposals" in rows["sgdet"]["stages"] and "proposals" not in rows["predcls"]["stages"]
    assert all(taken >= 0 for row in rows.values() for taken in row.get("stages", {}).values())
    assert rows["predcls"]["flops"] < rows["train-predcls"]["flops"] / 2
    assert rows["evaluation"]["kb_per_image"] < 40
