"""Whole models at tiny widths."""

import itertools

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from helpers import image_labels

from sgg_d2.catalog import statistics_of
from sgg_d2.checkpoint import load_bundle, save_bundle
from sgg_d2.data.mapper import TrainMapper, View, image_input
from sgg_d2.engine.checks import check_settings
from sgg_d2.engine.combinations import check_combination
from sgg_d2.errors import InputError
from sgg_d2.experiments.classification import ImageClassifier
from sgg_d2.labels import TASKS
from sgg_d2.modeling import CLASSIFIERS, CONTEXTS, EMBEDDINGS, Priors, initialize
from sgg_d2.settings import load_config, shipped_configs, shipped_options
from sgg_d2.text.language import Language

VIEW = View(64, 64, "RGB")
BOXES = [[4, 4, 30, 30], [20, 10, 60, 50], [0, 0, 63, 63], [40, 40, 50, 60], [8, 33, 29, 61]]
# Five objects, one, none, and two with no relation.
IMAGES = [
    image_labels(BOXES, [0, 1, 2, 3, 0], [[0, 1, 1], [1, 2, 4], [3, 0, 5]], size=(64, 64)),
    image_labels(BOXES[:1], [2], size=(64, 64)),
    image_labels([], [], size=(64, 64)),
    image_labels(BOXES[:2], [1, 1], size=(64, 64)),
]
PIXELS = np.random.default_rng(0).integers(0, 256, (len(IMAGES), 64, 64, 3), np.uint8)
# Every task, context and classifier together; the embeddings take turns, and so meet each of them.
COMBINATIONS = [
    (task, context, list(EMBEDDINGS.classes)[(t + c + k) % len(EMBEDDINGS.classes)], classifier)
    for (t, task), (c, context), (k, classifier) in itertools.product(
        *map(enumerate, (TASKS, CONTEXTS.classes, CLASSIFIERS.classes))
    )
]


def training_inputs():
    rows = zip(IMAGES, PIXELS, strict=True)
    return [TrainMapper.annotate(image, VIEW) | {"image": VIEW.pixels(rgb)} for image, rgb in rows]


def inference_inputs(task):
    return [
        image_input(rgb, VIEW, *image.given(task))
        for image, rgb in zip(IMAGES, PIXELS, strict=True)
    ]


def assert_same_graph(first, second):
    def by_pair(graph):
        return graph.predicate_scores[(graph.pairs @ torch.tensor([1000, 1])).argsort()]

    assert first.instances.pred_classes.tolist() == second.instances.pred_classes.tolist()
    np.testing.assert_allclose(first.boxes, second.boxes, atol=1e-3)
    torch.testing.assert_close(by_pair(first), by_pair(second), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "parts",
    COMBINATIONS,
    ids="-".join,
)
def test_every_combination_trains_saves_and_predicts(build, parts, tmp_path):
    check_life_cycle(*build(*parts), tmp_path)


RELATION, PENET = "MODEL.RELATION.", ("none", "penet", "prototypes")
DEBIASING = {
    **{
        name: (f"+{name}", [])
        for name in ("reweighting", "focal", "eql_v1", "eql_v2", "gcl", "sigmoid", "pair_filter")
    },
    "background": ("", [f"{RELATION}BACKGROUND_KEEP", "0.25"]),
    "foreground": ("", [f"{RELATION}FOREGROUND_REPEAT", "2"]),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", DEBIASING)
def test_every_debiasing_method_works_with_hp(build, method, task, tmp_path):
    """The contexts take turns. The methods that act on the data are in test_experiments.py."""
    contexts = list(CONTEXTS.classes)
    context = contexts[(list(DEBIASING).index(method) + 2 * TASKS.index(task)) % len(contexts)]
    check_life_cycle(*build(task, context, "gated", "hp", *DEBIASING[method]), tmp_path)


@pytest.mark.parametrize("classifier", [name for name in CLASSIFIERS.classes if name != "hp"])
@pytest.mark.parametrize("options", ["+gcl+reweighting", "+eql_v2"])
def test_debiasing_works_with_every_other_classifier(build, classifier, options, tmp_path):
    more = [f"{RELATION}FREQUENCY_BIAS", "False"]
    check_life_cycle(*build("predcls", "motifs", "gated", classifier, options, more), tmp_path)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("sgdet", "+dtp"),
        ("predcls", "+dtp+bert"),
        ("sgcls", "+edtp+eq16"),
        ("predcls", "+rp+visual_only+hp_i"),
        ("sgdet", "+unified+mgip+gcl+late_spatial"),
        ("sgcls", "+bert+gpsnet"),
    ],
)
def test_hps_variants(build, task, options, tmp_path):
    check_life_cycle(*build(task, classifier="hp", options=options), tmp_path)


@pytest.mark.parametrize(
    "more",
    [
        *(f"EMBEDDING.PENET.FUSION {name}" for name in ("sum", "difference", "product", "concat")),
        "CLASSIFIER.PROTOTYPES.LOSSES [e_sim,r_sim]",
        "CLASSIFIER.LINEAR.PROJECTED True MODEL.RELATION.CLASSIFIER.NAME linear",
        "CLASSIFIER.PROTOTYPES.K1 1 MODEL.WORD_VECTORS.SOURCE bert",
        "CLASSIFIER.PROTOTYPES.K2 9 MODEL.WORD_VECTORS.SOURCE clip MODEL.WORD_VECTORS.CENTRE False",
    ],
)
def test_penets_ablations(build, more, tmp_path):
    check_life_cycle(*build("predcls", *PENET, more=(RELATION + more).split()), tmp_path)


def test_penet_without_instance_content_sees_only_the_classes(build):
    more = [f"{RELATION}EMBEDDING.PENET.INSTANCE_CONTENT", "False"]
    model, inputs = build("predcls", *PENET, more=more)[0], inference_inputs("predcls")[0]
    assert sum(model(training_inputs()).values()).isfinite()
    graph = model.eval()([inputs])[0]["scene_graph"]
    scores = dict(zip(map(tuple, graph.pairs.tolist()), graph.predicate_scores, strict=True))
    torch.testing.assert_close(scores[0, 1], scores[4, 1])  # objects 0 and 4 are of one class
    assert not torch.allclose(scores[0, 1], scores[2, 1])


@pytest.mark.parametrize("task", TASKS)
def test_a_second_encoder_feeds_the_relation_head_its_own_normalised_pixels(build, task, tmp_path):
    more = [f"{RELATION}ENCODER.NAME", "test_resnet", f"{RELATION}ENCODER.PRETRAINED", "False"]
    model, cfg, vocabulary = build(
        task, options="+clip_visual", more=[*more, "INPUT.FORMAT", "BGR"]
    )
    check_life_cycle(model, cfg, vocabulary, tmp_path)

    network, rgb = model.relation_encoder.network, torch.from_numpy(PIXELS[:1]) / 255
    mean, std = (torch.tensor(network.body.pretrained_cfg[key]) for key in ("mean", "std"))
    inputs = image_input(PIXELS[0], View(64, 64, "BGR"), *IMAGES[0].given(task))
    features = model.perceive([inputs])[0]
    expected = network(((rgb - mean) / std).permute(0, 3, 1, 2))["res5"]
    torch.testing.assert_close(features["encoder5"], expected, atol=1e-4, rtol=1e-4)
    assert ("res3" in features) == (task != "predcls")


def check_life_cycle(model, cfg, vocabulary, tmp_path):
    """Train on full, lone and empty images, save, reload and predict."""
    batch = training_inputs()
    for precision, images in [
        ("bf16", batch),
        ("fp32", batch[1:2]),
        ("fp32", batch[2:3]),
        ("fp32", batch),
    ]:
        model.precision = precision
        model.zero_grad()
        loss = sum(model(images).values())
        loss.backward()
        assert loss.isfinite()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None) == ("relation_head" in name), name
        assert parameter.grad is None or parameter.grad.isfinite().all(), name

    save_bundle(tmp_path / "model", model, cfg, vocabulary)
    loaded = load_bundle(tmp_path / "model", "cpu")[0]
    loaded.relation_head.pairs_per_chunk = 3
    inputs = inference_inputs(model.task)
    model.precision = "bf16"
    assert all(x["scene_graph"].scores.isfinite().all() for x in model.eval()(inputs))
    model.precision = "fp32"
    for image, output in zip(inputs, model(inputs), strict=True):
        graph, count = output["scene_graph"], len(output["instances"])
        assert len(graph) == count * (count - 1)
        assert graph.scores.diff().le(0).all()
        # Reloaded, alone and in small chunks, against the batch in one piece.
        assert_same_graph(loaded([image])[0]["scene_graph"], graph)


def test_sgcls_without_a_detector_learns_its_own_classifier(build):
    model, _, _ = build("sgcls", HAS_DETECTOR=False)
    assert model.roi_heads.box_head is None
    model(training_inputs())["loss_cls"].backward()
    assert model.relation_head.object_classifier.weight.grad.abs().sum() > 0
    assert len(model.eval()(inference_inputs("sgcls"))[0]["scene_graph"]) == 20


@pytest.mark.parametrize("task", TASKS)
def test_cached_outputs_give_the_same_losses_and_the_detector_stays_frozen(build, task):
    model, _, _ = build(task)
    before = {k: v.clone() for k, v in model.backbone.state_dict().items()}
    batch = training_inputs()
    cached = [x | {"image": None, "frozen": model.frozen_outputs(x)} for x in batch]
    losses = []
    for inputs in (batch, cached):
        torch.manual_seed(1)
        losses.append(model(inputs))
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(model.backbone.state_dict(), before)


def test_a_detector_trains_on_a_frozen_backbones_cached_maps(build):
    _, cfg, _ = build("sgdet")
    cfg.MODEL.RELATION_ON, cfg.MODEL.TIMM.PRETRAINED = False, True
    model, batch, losses = build_model(cfg), training_inputs(), []
    for inputs in (batch, [x | {"image": None, "frozen": model.frozen_outputs(x)} for x in batch]):
        torch.manual_seed(1)
        with EventStorage():
            losses.append(model(inputs))
    torch.testing.assert_close(*losses)
    assert set(losses[0]) == {"loss_rpn_cls", "loss_rpn_loc", "loss_cls", "loss_box_reg"}


@pytest.mark.parametrize("task", TASKS)
def test_bf16_stays_near_float32(build, task):
    model = build(task, "none", "penet", "prototypes")[0].eval()
    inputs = inference_inputs("predcls")[:1]
    exact = model(inputs)[0]["scene_graph"]
    model.precision = "bf16"
    assert 0 < (model(inputs)[0]["scene_graph"].scores - exact.scores).abs().max() < 0.05
    assert model(inference_inputs(task))[0]["scene_graph"].scores.dtype == torch.float32


def test_a_model_refuses_a_task_that_it_never_trained(build):
    with pytest.raises(InputError, match="trained for predcls, so it can't do sgcls"):
        build("predcls")[0].eval()(inference_inputs("sgcls"))


@pytest.mark.parametrize(
    "name", [*shipped_configs(), *(f"VG/hp_motifs+{option}" for option in shipped_options())]
)
def test_every_shipped_config_builds(name):
    cfg = load_config(name, ["MODEL.RELATION.TASK", "sgdet", "MODEL.DEVICE", "cpu"])
    check_settings(cfg)
    check_combination(cfg, over_objects=name.startswith("longtail"))
    cfg.MODEL.DEVICE = "meta"
    with torch.device("meta"):
        model = ImageClassifier(cfg) if name.startswith("longtail") else build_model(cfg)
    expected = CLASSIFIERS.classes[cfg.MODEL.RELATION.CLASSIFIER.NAME]
    has_one = cfg.MODEL.RELATION_ON or cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL
    assert any(type(module) is expected for module in model.modules()) == has_one


def test_tde_is_the_difference_that_the_objects_make(build):
    model = build("predcls", "vctree", "causal", "causal", TDE=True, FREQUENCY_LOSS=True)[0]
    assert "loss_frequency" in model(training_inputs())
    assert model.relation_head.context.mean_content.mean.any()
    inputs = inference_inputs("predcls")[:1]
    before = model.eval()(inputs)[0]["scene_graph"]
    # What the real and the imagined pass share has no effect.
    model.relation_head.frequency_bias.bias.data.normal_()
    model.relation_head.classifier.visual.weight.data.normal_()
    assert_same_graph(model(inputs)[0]["scene_graph"], before)
    with pytest.raises(InputError, match="TDE needs"):
        build("predcls", "transformer", "causal", TDE=True)


def test_hp_on_prototypes_has_the_losses_of_both(build):
    _, cfg, _ = build("predcls", "none", "penet", "hp")
    cfg.MODEL.RELATION.CLASSIFIER.HP.ON_PROTOTYPES = True
    model = build_model(cfg)
    initialize(model, Priors(statistics_of(cfg.DATASETS.TRAIN), Language.from_config(cfg)))
    losses = model(training_inputs())
    assert set(losses) == {
        f"loss_{n}" for n in ("predicate", "fip", "iip", "e_euc", "r_sim", "r_euc")
    }
    assert all(loss > 0 for loss in losses.values())
