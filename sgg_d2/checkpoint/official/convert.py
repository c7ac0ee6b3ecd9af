"""From an official checkpoint to a bundle, accounting for every tensor."""

import re
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import Tensor

from sgg_d2.checkpoint.bundle import save_bundle
from sgg_d2.checkpoint.checkpointer import read_checkpoint
from sgg_d2.checkpoint.official.layout import rearranged
from sgg_d2.checkpoint.official.prompts import take_prompts
from sgg_d2.checkpoint.official.settings import config_for
from sgg_d2.checkpoint.weights import RELATION_HEAD, load_weights
from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling.heads import VectorClassifier

# What the releases build for every task and model, and we only where it runs.
_OPTIONAL = re.compile(r"\.context\.(decoder|labeller|inputs|mean_content)\.|\.frequency_bias\.")
# In PE-Net with HP, the prompts take the place of these.
_REPLACED = re.compile(r"\.(W_pred|rel_embed)\.")


def convert(
    checkpoint: Path,
    vocabulary: Vocabulary,
    task: str | None,
    output: Path,
    options: Sequence[str] = (),
) -> CfgNode:
    """Write the bundle, and return its config. Nothing is downloaded."""
    state = {k.removeprefix("module."): v for k, v in read_checkpoint(checkpoint)["model"].items()}
    cfg = config_for(state.keys(), checkpoint, task, options)
    cfg.MODEL.DEVICE = "cpu"
    relation = cfg.MODEL.RELATION
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(vocabulary.objects)
    relation.NUM_PREDICATES = len(vocabulary.predicates) - 1

    prompts: dict[str, Tensor] = {}
    text = None
    try:
        if relation.CLASSIFIER.NAME == "hp":
            prompts, text = take_prompts(state, vocabulary, cfg.MODEL.TEXT_ENCODER.NAME)
            state = {key: value for key, value in state.items() if not _REPLACED.search(key)}
        kind = relation.EMBEDDING.NAME
        state = rearranged(state, causal=kind == "causal", penet=kind == "penet") | prompts
    except (KeyError, IndexError, RuntimeError) as error:
        raise InputError(
            f"{checkpoint}: a tensor is missing or has another shape: {error}"
        ) from None

    model = build_model(cfg).eval()
    own = model.state_dict()
    state = {key: value for key, value in state.items() if key in own or not _OPTIONAL.search(key)}
    derived = {
        key: value for key, value in own.items() if key == f"{RELATION_HEAD}classifier.vectors"
    }
    remedy = (
        "Check that --names is the dictionary that it was trained with, at the released widths."
    )
    load_weights(model, state | derived, checkpoint, remedy)
    if derived:
        classifier: VectorClassifier = model.relation_head.classifier
        classifier.text, classifier.stale = text, True  # type: ignore[assignment]
    save_bundle(output, model, cfg, vocabulary)
    return cfg
