"""Converted checkpoints against outputs recorded from the official code.

Each case takes half a minute, so only a few run unless pytest is given --all-cases.
"""

import logging
import runpy
import shutil
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SHARED, image_labels, needs_shared, read_json, read_lines, write_json

from sgg_d2.checkpoint import load_bundle, read_checkpoint
from sgg_d2.checkpoint.bundle import model_settings
from sgg_d2.checkpoint.official.names import PREDICTOR, our_name
from sgg_d2.checkpoint.official.prompts import take_prompts
from sgg_d2.checkpoint.official.settings import config_for
from sgg_d2.checkpoint.weights import RELATION_HEAD
from sgg_d2.cli import main
from sgg_d2.data.mapper import TrainMapper, View
from sgg_d2.formats.dictionaries import read_dictionary
from sgg_d2.settings import load_config

CASES = SHARED / "reference/models"
NAMES = CASES / "VG-SGG-dicts-with-attri.json"
ALWAYS = ("hp_motifs_sgdet", "penet_sgcls", "vctree_predcls")


def make_checkpoint(name, keep=lambda key: True):
    keys, seed = (
        read_json(CASES / name / "keys.json"),
        read_json(CASES / name / "case.json")["seed"],
    )
    make = runpy.run_path(str(CASES / "make_checkpoint.py"))["make_tensor"]
    return {"model": {f"module.{key}": make(keys, key, seed) for key in keys if keep(key)}}


@pytest.fixture
def scratch(tmp_path):
    """A folder that is removed at once, since a case writes 3 GB."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def predict(name, case, folder):
    torch.save(make_checkpoint(name), folder / "official.pth")
    options = [str(word) for pair in case["config"].items() for word in pair]
    flags = [f"--names={NAMES}", f"--task={case['task']}", f"--output={folder / 'model'}"]
    assert main(["convert", str(folder / "official.pth"), *flags, *options]) == 0

    boxes = {
        "images": [
            {"id": 1, "file_name": case["image"], "width": case["width"], "height": case["height"]}
        ],
        "categories": [{"id": name, "name": name} for name in set(case["label_names"])],
        "annotations": [
            {
                "id": index,
                "image_id": 1,
                "category_id": label,
                "bbox": [x, y, right - x, bottom - y],
            }
            for index, (label, (x, y, right, bottom)) in enumerate(
                zip(case["label_names"], case["boxes"], strict=True)
            )
        ],
    }
    flags = [f"--model={folder / 'model'}", f"--boxes={write_json(folder / 'boxes.json', boxes)}"]
    flags += [f"--output={folder / 'graph.jsonl'}", "--precision=fp32", "--top-k=all", "--scores"]
    assert main(["predict", str(CASES), *flags]) == 0
    return read_lines(folder / "graph.jsonl")[0]


LOSSES = {
    "train_loss_rel": "loss_predicate",
    "train_loss_refine_obj": "loss_object",
    "train_loss_dis": "loss_e_euc",
    "train_l21_loss": "loss_r_sim",
    "train_dist_loss2": "loss_r_euc",
}


def check_training(name, case, expected, bundle):
    """Compare a step's losses and gradient norms, with dropout off and BatchNorm in eval."""
    model, cfg, vocabulary = load_bundle(bundle, "cpu")
    head = model.train().relation_head
    for module in head.modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.modules.batchnorm._BatchNorm) or hasattr(
            module, "from_word"
        ):
            module.training = False
    head.sample_pairs = lambda *_: [torch.tensor(case["train_triplets"])]
    if is_hp := name.startswith("hp"):
        state = make_checkpoint(name, keep=lambda key: key.startswith(PREDICTOR))["model"]
        state = {key.removeprefix("module."): value for key, value in state.items()}
        hp = head.classifier
        hp.text = take_prompts(state, vocabulary, cfg.MODEL.TEXT_ENCODER.NAME)[1]
        # The release has none of HP's own losses, and trains through its test-time ensemble.
        hp.class_vectors, hp.forward_train = hp.compute_vectors, lambda rows, _: (hp(rows), {})

    image = image_labels(
        case["boxes"], np.array(case["labels"]) - 1, size=(case["width"], case["height"])
    )
    inputs = TrainMapper([]).load(
        replace(image, file_name=CASES / case["image"]), View.for_test(cfg)
    )
    losses = model([inputs])
    sum(losses.values()).backward()

    for theirs, ours in LOSSES.items():
        if theirs in expected:  # in PredCls the release's object loss is a constant zero
            assert (losses[ours].item() if ours in losses else 0) == pytest.approx(
                expected[theirs], rel=1e-4, abs=1e-6
            )
    squares, recorded = defaultdict(float), defaultdict(float)
    for key, parameter in model.named_parameters():
        if parameter.grad is not None:
            gradient = parameter.grad
            if key.endswith("log_scales"):  # the release has one scale for FIP and IIP
                gradient = torch.stack([gradient[0], gradient[1:].sum()])
            squares[key.replace("from_word", "from_input")] += (
                gradient.double().square().sum().item()
            )
    for key, norm in zip(expected["train_grad_names"], expected["train_grad_norms"], strict=True):
        ours = our_name(
            key if key.startswith("roi_heads") else f"roi_heads.relation.{key}", causal=False
        )
        if is_hp and ("prompt_learner" in key or "logit_scale" in key):
            ours = RELATION_HEAD + "classifier." + ("tokens" if "prompt" in key else "log_scales")
        recorded[ours] += float(norm) ** 2
    norms = [
        {key: value**0.5 for key, value in side.items() if value} for side in (squares, recorded)
    ]
    assert norms[0] == pytest.approx(norms[1], rel=5e-3 if case["task"] == "sgdet" else 1e-3)
    worst = max(abs(norms[0][key] / value - 1) for key, value in norms[1].items())
    print(f"{name}: {len(norms[1])} gradient norms within {worst:.1e}")


@needs_shared
@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_a_converted_checkpoint_gives_the_official_outputs(name, scratch, request):
    if name not in ALWAYS and not request.config.getoption("--all-cases"):
        pytest.skip("runs with --all-cases")
    case, expected = read_json(CASES / name / "case.json"), np.load(CASES / name / "expected.npz")
    tolerance = 1e-3 if case["task"] == "sgdet" else 1e-4
    vocabulary = read_dictionary(NAMES)

    record = predict(name, case, scratch)

    objects, relations = record["objects"], record["relations"]
    assert [item["label"] for item in objects] == [
        vocabulary.objects[c - 1] for c in expected["labels"]
    ]
    np.testing.assert_allclose(
        [item["box"] for item in objects], expected["boxes"], atol=0.02, rtol=0
    )
    np.testing.assert_allclose(
        [item["score"] for item in objects], expected["scores"], atol=tolerance
    )
    by_pair = {(row["subject"], row["object"]): row for row in relations}
    probs = np.array([by_pair[s, o]["predicate_scores"] for s, o in expected["pairs"]])
    print(f"{name}: probabilities within {abs(probs - expected['predicate_probs']).max():.1e}")
    np.testing.assert_allclose(probs, expected["predicate_probs"], atol=tolerance)

    if case["official_evaluation_uses_rel_nms"]:
        subjects = expected["rel_nms_triplets"][:, 0]
        scores = expected["rel_nms_scores"] * expected["scores"][subjects] ** 2
        for subject, object_, predicate in expected["rel_nms_triplets"]:
            assert by_pair[subject, object_]["predicate"] == vocabulary.predicates[predicate]
    else:
        ends = expected["scores"][expected["pairs"]].prod(axis=1)
        scores = ends * expected["predicate_probs"][:, 1:].max(axis=1)
    np.testing.assert_allclose(
        [row["score"] for row in relations[: len(scores)]], scores, rtol=10 * tolerance
    )
    if "train_triplets" in case:
        check_training(name, case, expected, scratch / "model")


@needs_shared
def test_a_detector_alone_converts_and_a_stray_tensor_is_refused(scratch, capsys):
    checkpoint = make_checkpoint("penet_sgdet", keep=lambda key: ".relation." not in key)
    command = [
        "convert",
        str(scratch / "official.pth"),
        f"--names={NAMES}",
        f"--output={scratch / 'model'}",
    ]
    torch.save(
        {"model": checkpoint["model"] | {"module.rpn.head.stray": torch.ones(1)}},
        scratch / "official.pth",
    )
    assert main(command) == 2
    assert "unexpected proposal_generator.rpn_head.stray" in capsys.readouterr().err

    torch.save(checkpoint, scratch / "official.pth")
    assert main(command) == 0
    theirs = checkpoint["model"]["module.roi_heads.box.predictor.cls_score.bias"]
    ours = read_checkpoint(scratch / "model")["model"]["roi_heads.box_predictor.cls_score.bias"]
    assert ours.tolist() == [*theirs[1:].tolist(), theirs[0].item()]


@needs_shared
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("penet_sgcls", "penet"),
        ("hp_motifs_sgdet", "hp_motifs"),
        ("vctree_predcls", "vctree"),
        ("transformer_sgcls", "transformer"),
        ("causal_motifs_tde_sgdet", "tde_motifs"),
    ],
)
def test_a_converted_bundle_can_be_scored_under_its_paper_config(name, config):
    task = name.rpartition("_")[2]
    converted = config_for(read_json(CASES / name / "keys.json"), CASES, task, [])
    paper = load_config(f"VG/{config}", ["MODEL.RELATION.TASK", task])
    assert model_settings(converted) == model_settings(paper)


@pytest.mark.parametrize("zipped", [True, False])
def test_scheduler_state_is_passed_over(tmp_path, zipped):
    scheduler = {"logger": logging.getLogger("maskrcnn_benchmark"), "best": np.float64(0.6)}
    content = {"model": {"weight": torch.ones(1)}, "scheduler": scheduler, "iteration": 9}
    torch.save(content, tmp_path / "official.pth", _use_new_zipfile_serialization=zipped)
    assert read_checkpoint(tmp_path / "official.pth")["model"]["weight"] == 1
