"""Made-up photos, labels and weights of Visual Genome's sizes."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from safetensors.torch import save_file

from sgg_d2.engine.resolve import resolve
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.evaluation import Prediction
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.text.clip import clip_widths

SIZES = [(800, 600), (900, 600), (600, 800), (1000, 562)]  # the first is the official timings'
# As in VG150, nearly half of the predicates have two words.
NAMES = Vocabulary.of(
    [
        f"{kind} {letter}"
        for kind in ("man", "dog", "car", "cup", "hat", "sky")
        for letter in "abcdefghijklmnopqrstuvwxy"
    ],
    [letter + ending for ending in ("", " on") for letter in "abcdefghijklmnopqrstuvwxy"],
)


def labelled_image(number: int, num_objects: int, num_sizes: int = 1) -> ImageLabels:
    """Return random boxes, with half as many relations, of ever rarer predicates."""
    rng, (width, height) = np.random.default_rng(number), SIZES[number % num_sizes]
    corners = np.sort(rng.random((num_objects, 2, 2)), axis=1) * [width - 9, height - 9]
    boxes = corners.reshape(-1, 4) + np.array([0, 0, 8, 8])
    pairs = rng.permutation(num_objects)[: num_objects // 2 * 2].reshape(-1, 2)
    predicates = len(NAMES.predicates) ** rng.random(len(pairs))
    classes = rng.integers(len(NAMES.objects), size=num_objects)
    relations = np.column_stack([pairs, predicates.astype(int)])
    return ImageLabels(number, f"{number}.jpg", width, height, boxes, classes, relations)


def guess(truth: ImageLabels, num_objects: int) -> Prediction:
    """Return the true objects among false ones, with a distribution for every pair."""
    rng, false = np.random.default_rng(0), labelled_image(999, num_objects - len(truth.boxes))
    pairs = rng.permutation(np.argwhere(~np.eye(num_objects, dtype=bool)))
    probs = rng.dirichlet(np.full(len(NAMES.predicates), 0.1), len(pairs)).astype(np.float32)
    relations = np.column_stack([pairs, probs[:, 1:].argmax(axis=1) + 1])
    boxes, classes = np.r_[truth.boxes, false.boxes], np.r_[truth.classes, false.classes]
    return Prediction(boxes, classes, rng.random(num_objects), relations, probs)


def write_dataset(root: Path, images: Sequence[ImageLabels]) -> None:
    """Write a dataset folder whose JPEGs have about a photo's size."""
    (root / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    content: dict[str, list[dict]] = {"images": [], "annotations": [], "rel_annotations": []}
    for key, names in zip(("categories", "rel_categories"), NAMES.to_dict().values(), strict=True):
        content[key] = [{"id": index, "name": name} for index, name in enumerate(names)]
    for number, image in enumerate(images):
        width, height, first = image.width, image.height, len(content["annotations"])
        coarse = Image.fromarray(rng.integers(0, 256, (height // 6, width // 6, 3), np.uint8))
        coarse.resize((width, height)).save(root / "images" / image.file_name, quality=90)
        content["images"].append(
            {"id": number, "file_name": image.file_name, "width": width, "height": height}
        )
        for index, (box, label) in enumerate(zip(image.boxes, image.classes.tolist(), strict=True)):
            bbox = [*box[:2], *(box[2:] - box[:2])]
            content["annotations"].append(
                {"id": first + index, "image_id": number, "category_id": label, "bbox": bbox}
            )
        content["rel_annotations"] += [
            {"subject_id": first + s, "object_id": first + o, "predicate_id": p}
            for s, o, p in image.relations.tolist()
        ]
    (root / "train.json").write_text(json.dumps(content), encoding="utf-8")


def _random_clip(name: str, folder: Path) -> str:
    """Write the named model's text tower with random weights, and return its open_clip name."""
    import open_clip

    if not folder.exists():
        token = {"image_size": 16, "layers": 1, "width": 64, "patch_size": 16}
        config = (open_clip.get_model_config(name) or {}) | {"vision_cfg": token}
        folder.mkdir()
        save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"


def random_trainer(cfg: CfgNode, scratch: Path) -> SceneGraphTrainer:
    """Return a trainer on the folder in `scratch`, whose detector finds all the objects it may."""
    cfg = cfg.clone()
    model, clip = cfg.MODEL, cfg.MODEL.TEXT_ENCODER
    cfg.DATASETS.FOLDER, cfg.OUTPUT_DIR = str(scratch / "data"), str(scratch / "run")
    model.TIMM.PRETRAINED = model.RELATION.ENCODER.PRETRAINED = False
    model.WEIGHTS, cfg.TEST.EVAL_PERIOD = "", 0
    if model.WORD_VECTORS.SOURCE == "glove":
        model.WORD_VECTORS.SOURCE = "random"
    if clip.NAME:
        clip_widths(clip.NAME)  # which refuses an unknown name
        clip.NAME, clip.WEIGHTS = _random_clip(clip.NAME, scratch / Path(clip.NAME).name), ""
    torch.manual_seed(0)
    trainer = SceneGraphTrainer(resolve(cfg, None)[0])
    # Untrained, a deep ResNet's activations explode and its classifier is sure of nothing.
    scales = {"stem.conv1.norm.weight": 0.02, "conv3.norm.weight": 0.2, "cls_score.weight": 4.0}
    for name, tensor in trainer.bare_model.state_dict().items():
        for end in filter(name.endswith, scales):
            tensor *= scales[end]
    return trainer
