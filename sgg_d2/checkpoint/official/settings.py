"""Recognise an official checkpoint's architecture, and take what its keys can't tell."""

from collections.abc import Collection, Sequence
from pathlib import Path

from detectron2.config import CfgNode

from sgg_d2.checkpoint.official.names import PREDICTOR
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.settings import load_config, merge_settings

# The first row whose layers are all there: official predictor, our config.
_ARCHITECTURES = [
    (["prompt_learner.", "vis2sem"], "PeNet_HP_Predictor", "VG/hp_penet"),
    (["prompt_learner.", "context_layer.lin_obj_h"], "HP_Predictor", "VG/hp_motifs"),
    (["vis2sem"], "PrototypeEmbeddingNetwork", "VG/penet"),
    (["vis_compress"], "CausalAnalysisPredictor", "VG/tde_motifs"),
    (["context_layer.bi_freq_prior"], "VCTreePredictor", "VG/vctree"),
    (["context_layer.context_obj"], "TransformerPredictor", "VG/transformer"),
    (["context_layer.lin_obj_h"], "MotifPredictor", "VG/motifs"),
]
_PREFIX = "MODEL.ROI_RELATION_HEAD."


def config_for(
    keys: Collection[str], path: Path, task: str | None, options: Sequence[str]
) -> CfgNode:
    """Return our config, given `KEY VALUE` options under their official names."""
    layers = [key.removeprefix(PREDICTOR) for key in keys if key.startswith(PREDICTOR)]
    if not any(key.startswith("backbone.body.") for key in keys):
        raise InputError(f"{path}: not a checkpoint of HP, PE-Net or Scene-Graph-Benchmark.")
    if not layers:
        return load_config("VG/motifs", ["MODEL.RELATION_ON", False])
    if task is None:
        raise InputError(f"{path} has a relation head. Pass the --task that it was trained for.")

    def has(prefix: str) -> bool:
        return any(layer.startswith(prefix) for layer in layers)

    found = next((row for row in _ARCHITECTURES if all(map(has, row[0]))), None)
    if found is None:
        known = ", ".join(row[1] for row in _ARCHITECTURES)
        raise InputError(f"{path}: its relation head is none of {known}.")
    cfg = load_config(found[2], ["MODEL.RELATION.TASK", task])
    relation = cfg.MODEL.RELATION
    relation.FREQUENCY_BIAS &= has("freq_bias")
    if has("context_layer.bi_freq_prior"):
        relation.CONTEXT.NAME = "vctree"

    # These only confirm what the keys and --task say.
    facts = {
        "PREDICTOR": found[1],
        "USE_GT_BOX": task != "sgdet",
        "USE_GT_OBJECT_LABEL": task == "predcls",
        "CAUSAL.FUSION_TYPE": "sum",
        "CAUSAL.CONTEXT_LAYER": relation.CONTEXT.NAME,
    }
    hp, alphas_key = relation.CLASSIFIER.HP, "SGDET_ALPHAS" if task == "sgdet" else "ALPHAS"
    alphas = hp[alphas_key]
    if found[1] == "PeNet_HP_Predictor":  # its release has no ensemble
        facts["HP.A1"], facts["HP.A2"] = alphas = (0.0, 0.0)
    chosen = _parse(
        options,
        {
            "HP.A1": alphas[0],
            "HP.A2": alphas[1],
            "CAUSAL.EFFECT_TYPE": "TDE" if relation.TDE else "none",
        }
        | {"REL_NMS": relation.RELATION_NMS != "none"}
        | facts,
    )
    for key, fact in facts.items():
        if chosen[key] != fact:
            raise InputError(f"{_PREFIX}{key} is {chosen[key]}, but {path} for {task} has {fact}.")
    if (effect := chosen["CAUSAL.EFFECT_TYPE"]) not in ("none", "TDE"):
        raise unknown_name("or unsupported CAUSAL.EFFECT_TYPE", effect, ["none", "TDE"])
    relation.TDE = effect == "TDE"
    relation.RELATION_NMS = "released" if chosen["REL_NMS"] else "none"
    # The release leaves the whole ensemble out when A1 is zero.
    hp[alphas_key] = (chosen["HP.A1"], chosen["HP.A2"] if chosen["HP.A1"] else 0.0)
    return cfg


def _parse(options: Sequence[str], defaults: dict[str, object]) -> CfgNode:
    if len(options) % 2:
        raise InputError(f"settings are KEY VALUE pairs, but {options[-1]!r} has no partner.")
    chosen = CfgNode(defaults)
    pairs = zip(options[::2], options[1::2], strict=True)
    merge_settings(chosen, {key.removeprefix(_PREFIX): value for key, value in pairs}, _PREFIX[:-1])
    return chosen
