"""The model bundle: one folder with all that prediction needs."""

import json
import shutil
from pathlib import Path
from typing import Any

import msgspec
import yaml
from detectron2.config import CfgNode
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from sgg_d2.checkpoint.weights import FORMAT_VERSION, migrated, model_with_weights
from sgg_d2.errors import InputError, check_version
from sgg_d2.formats.documents import read_json, read_yaml
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.heads import HierarchicalPrompts
from sgg_d2.outputs import replacing
from sgg_d2.settings import default_config, merge_from
from sgg_d2.text.language import load_saved_encoder

MANIFEST, CONFIG, WEIGHTS = "bundle.json", "config.yaml", "model.safetensors"
TEXT_ENCODER = "text_encoder"  # a folder, only for prompts that are encoded pair by pair


def model_settings(cfg: CfgNode) -> dict[str, Any]:
    """Return what describes the model. Weights get passed on, so no path or device is among it."""
    settings = {key: yaml.safe_load(cfg[key].dump()) for key in ("MODEL", "INPUT", "TEST")}
    model = settings["MODEL"]
    del model["WEIGHTS"], model["DEVICE"], settings["TEST"]["ZERO_SHOT_FILE"]
    del model["TEXT_ENCODER"]["WEIGHTS"], model["WORD_VECTORS"]["GLOVE_FILE"]
    for encoder in (model["TEXT_ENCODER"], model["BERT"]):
        name = encoder["NAME"]
        if name.startswith(("local-dir:", "/", ".")) or Path(name).is_dir():
            encoder["NAME"] = Path(name).name
    return settings


def text_readers(model: nn.Module) -> list[HierarchicalPrompts]:
    """Return the parts that need their text encoder to predict."""
    prompts = [module for module in model.modules() if isinstance(module, HierarchicalPrompts)]
    return [module for module in prompts if module.predicts_with_text]


def save_bundle(folder: Path, model: nn.Module, cfg: CfgNode, vocabulary: Vocabulary) -> None:
    """Write a bundle, which takes the place of an earlier one only once it is whole."""
    manifest = {"format_version": FORMAT_VERSION, **vocabulary.to_dict()}
    tensors = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    with replacing(folder, SafetensorError) as partial:
        partial.mkdir()
        save_file(tensors, partial / WEIGHTS)
        for reader in text_readers(model):
            reader.prompts.encoder.save(partial / TEXT_ENCODER)
        (partial / CONFIG).write_text(yaml.safe_dump(model_settings(cfg)), encoding="utf-8")
        shutil.copymode(partial / CONFIG, partial / WEIGHTS)  # safetensors ignores the umask
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def read_bundle(folder: Path) -> tuple[dict[str, Tensor], CfgNode, Vocabulary]:
    for name in (MANIFEST, CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder}: not a model bundle, since it has no {name}. "
                "A finished run keeps its bundle in RUN/model."
            )
    cfg, manifest = default_config(), read_json(folder / MANIFEST)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    check_version(version, FORMAT_VERSION, folder / MANIFEST)
    merge_from(cfg, read_yaml(folder / CONFIG), folder / CONFIG)
    try:
        path = folder / MANIFEST
        vocabulary = Vocabulary.of(**msgspec.convert(manifest, Vocabulary).to_dict())
        state = load_file(path := folder / WEIGHTS, backend="pread")  # a mapped file stays resident
    except (ValueError, SafetensorError) as error:
        raise InputError(f"{path}: damaged ({error}). Copy the bundle again.") from None
    state = migrated(state, manifest["format_version"])
    sizes = cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.MODEL.RELATION.NUM_PREDICATES + 1
    if sizes != (len(vocabulary.objects), len(vocabulary.predicates)):
        raise InputError(
            f"{folder / MANIFEST}: it must list {sizes[0]} objects and {sizes[1]} predicates."
        )
    counts = cfg.MODEL.RELATION.PREDICATE_COUNTS
    if cfg.MODEL.RELATION_ON and len(counts) not in (0, sizes[1] - 1):
        raise InputError(f"{folder / CONFIG}: PREDICATE_COUNTS must have {sizes[1] - 1} numbers.")
    return state, cfg, vocabulary


def load_bundle(
    folder: Path, device: str | None = None
) -> tuple[SceneGraphRCNN, CfgNode, Vocabulary]:
    """Return the model in eval mode, on CUDA if there is one, with its config and names."""
    state, cfg, vocabulary = read_bundle(folder)
    cfg.MODEL.DEVICE = device or default_config().MODEL.DEVICE
    model = model_with_weights(cfg, state, folder)
    for reader in text_readers(model):
        reader.read_with(load_saved_encoder(folder / TEXT_ENCODER, cfg.MODEL.DEVICE), vocabulary)
    return model, cfg, vocabulary
