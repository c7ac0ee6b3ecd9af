"""Tiny data, models and runs that the tests share. Nothing here is downloaded."""

import json

import pytest
import torch
from detectron2.modeling import build_model
from helpers import TINY
from hypothesis import settings

from sgg_d2.catalog import statistics_of
from sgg_d2.cli import main
from sgg_d2.demo.scenes import write_dataset
from sgg_d2.engine.resolve import resolve
from sgg_d2.modeling import Priors, initialize
from sgg_d2.settings import load_config
from sgg_d2.text.language import Language

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every official model's case")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The open_clip name of a two-layer CLIP with random weights."""
    import open_clip
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("clip")
    config = {
        "embed_dim": 12,
        "vision_cfg": {"image_size": 16, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 16,
            "heads": 2,
            "layers": 2,
        },
    }
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a one-layer BERT with random weights."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] . x man horse on in front of riding above next to ball"
    vocabulary = {word: index for index, word in enumerate(words.split())}
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=len(vocabulary), hidden_size=16, initializer_range=0.5, **sizes)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocabulary).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_detr(tmp_path_factory):
    """The folder of a small DETR with random weights, whose classes the ready model knows."""
    import transformers as hf

    folder = tmp_path_factory.mktemp("detr")
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = hf.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=6,
        init_std=0.7,
        id2label=dict(enumerate(["N/A", "person", "horse", "ball"])),
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    torch.manual_seed(1)
    hf.DetrForObjectDetection(config).save_pretrained(folder)
    hf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny(tiny_clip):
    """Overrides that shrink demo/shapes to a second of training."""
    return [*TINY, "MODEL.TEXT_ENCODER.NAME", tiny_clip]


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_dataset(root, {"train": 20, "val": 3, "test": 7})
    return root


@pytest.fixture(scope="session")
def train(data, tiny):
    """Run `sgg-d2 train` with tiny settings, and return its exit status."""

    def run(output, *arguments, data=data, options=""):
        flags = ["--data", str(data), "--output", str(output), "--config", f"demo/shapes{options}"]
        own_flags = [a for a in arguments if a.startswith("--")]
        overrides = [a for a in arguments if not a.startswith("--")]
        return main(["train", *flags, *own_flags, *tiny, *overrides])

    return run


@pytest.fixture(scope="session")
def sgdet_run(train, tmp_path_factory):
    """A finished HP run, with the detector that it trained."""
    run = tmp_path_factory.mktemp("runs") / "sgdet"
    assert train(run, "--task=sgdet", "MODEL.RELATION.CLASSIFIER.NAME", "hp") == 0
    return run


@pytest.fixture(scope="session")
def predcls_run(train, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "predcls"
    assert train(run, "--task=predcls", "SOLVER.MAX_ITER", "30") == 0
    return run


@pytest.fixture(scope="session")
def layout_run(data, tiny, tmp_path_factory):
    """A run of the ready model's design, whose names the tiny CLIP reads."""
    run = tmp_path_factory.mktemp("runs") / "layout"
    flags = [f"--data={data}", f"--output={run}", "--config=small/layout"]
    assert main(["train", *flags, *tiny, "MODEL.RELATION.FREQUENCY_BIAS", "False"]) == 0
    return run


@pytest.fixture
def photo(data):
    return data / "images/test_0000.png"


# An untrained detector then keeps the annotated boxes that training adds to its proposals.
FEW_PROPOSALS = ["MODEL.RPN.POST_NMS_TOPK_TEST", "3", "MODEL.ROI_HEADS.NMS_THRESH_TEST", "0.9"]


@pytest.fixture
def build(data, tiny, tiny_bert, tmp_path):
    """Return a function that builds and initialises a tiny model."""

    def make(
        task, context="motifs", embedding="gated", classifier="linear", options="", more=(), **keys
    ):
        """`options` follow the parts, and `more` overrides follow them."""
        names = {"CONTEXT": context, "EMBEDDING": embedding, "CLASSIFIER": classifier}
        parts = tmp_path / "parts.yaml"
        chosen = {part: {"NAME": name} for part, name in names.items()}
        parts.write_text(json.dumps({"MODEL": {"RELATION": chosen | {"TASK": task}}}))
        overrides = [*tiny, *FEW_PROPOSALS, "MODEL.BERT.NAME", tiny_bert, *more]
        cfg = load_config(
            f"demo/shapes+{parts}{options}", [*overrides, "DATASETS.FOLDER", str(data)]
        )
        cfg, vocabulary = resolve(cfg, None)
        cfg.defrost()
        cfg.MODEL.RELATION.update(keys)
        model = build_model(cfg)
        initialize(model, Priors(statistics_of(cfg.DATASETS.TRAIN), Language.from_config(cfg)))
        return model, cfg, vocabulary

    return make
