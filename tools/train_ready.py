#!/usr/bin/env python
"""Train the ready model's relation model, and put its bundle in RUN/ready.

PHOTOS holds the dataset folders gqa200, vcoco and spot-spatial, and VRD that dataset's annotation
files. Only their training annotations are read: no photo, and no val or test split.
"""

import sys
from argparse import ArgumentParser
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np

from sgg_d2.checkpoint import load_bundle, save_bundle
from sgg_d2.data.datasets import register_images
from sgg_d2.engine.run import train
from sgg_d2.errors import exit_status
from sgg_d2.formats.annotations import Annotations, read_annotations
from sgg_d2.formats.benchmarks import vrd
from sgg_d2.labels import ImageLabels
from sgg_d2.settings import load_config

# How often an epoch shows each set's images and their mirror images, in SOURCE_OFFSETS' order.
COPIES = {"gqa200": 9, "vcoco": 6, "spot-spatial": 1, "vrd": 3}

# VRD's bare verbs, as the other sets word them.
WORDING = {
    "attach to": "attached to", "carry": "carrying", "contain": "containing", "cover": "covering",
    "drive": "driving", "drive on": "driving on", "eat": "eating", "face": "facing",
    "feed": "feeding", "fly": "flying", "follow": "following", "hit": "hitting", "hold": "holding",
    "in the front of": "in front of", "kick": "kicking", "lean on": "leaning on",
    "look": "looking at", "on the left of": "to the left of", "on the right of": "to the right of",
    "on the top of": "on top of", "park behind": "parked behind", "park next": "parked next to",
    "park on": "parked on", "play with": "playing with", "pull": "pulling", "rest on": "resting on",
    "ride": "riding", "sit behind": "sitting behind", "sit next to": "sitting next to",
    "sit on": "sitting on", "sit under": "sitting under", "skate on": "skateboarding on",
    "sleep next to": "sleeping next to", "sleep on": "sleeping on",
    "stand behind": "standing behind", "stand next to": "standing next to",
    "stand on": "standing on", "stand under": "standing under", "talk": "talking to",
    "touch": "touching", "use": "using", "walk": "walking", "walk beside": "walking beside",
    "walk next to": "walking next to", "walk past": "walking past", "walk to": "walking to",
    "watch": "watching", "wear": "wearing",
}  # fmt: skip
MIRRORED = {"to the left of": "to the right of", "to the right of": "to the left of"}


def read_sets(photos: Path, vrd_root: Path) -> dict[str, Annotations]:
    sets = {x: read_annotations(photos / x / "train.json") for x in COPIES if x != "vrd"}
    own = vrd.read_split(vrd_root, "train")
    predicates = tuple(WORDING.get(name, name) for name in own.vocabulary.predicates)
    return sets | {"vrd": replace(own, vocabulary=replace(own.vocabulary, predicates=predicates))}


def mirrored(image: ImageLabels, swapped: np.ndarray) -> ImageLabels:
    """`swapped` is each predicate's mirror image."""
    boxes = image.boxes.copy()
    boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
    relations = np.c_[image.relations[:, :2], swapped[image.relations[:, 2]]]
    return replace(image, boxes=boxes, relations=relations)


def run(sets: dict[str, Annotations], output: Path, overrides: list[str]) -> None:
    vocabulary = reduce(or_, (annotations.vocabulary for annotations in sets.values()))
    swapped = np.array(
        [vocabulary.predicate_index[MIRRORED.get(x, x)] for x in vocabulary.predicates]
    )
    cfg = load_config("ready/recipe", overrides)
    for name, annotations in sets.items():
        images = annotations.reindexed(vocabulary).images
        images = [*images, *(mirrored(image, swapped) for image in images)]
        register_images(f"ready_{name}", images * COPIES[name], vocabulary)
    cfg.DATASETS.TRAIN, cfg.OUTPUT_DIR = tuple(f"ready_{name}" for name in sets), str(output)
    train(cfg)

    # The offsets are of these datasets, and so of no use to whoever fine-tunes the model.
    model, cfg, _ = load_bundle(output / "model")
    model.relation_head.source_offsets, cfg.MODEL.RELATION.SOURCE_OFFSETS = None, []
    save_bundle(output / "ready", model, cfg, vocabulary)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("photos", "vrd", "run"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    args = parser.parse_args()
    run(read_sets(args.photos, args.vrd), args.run, args.opts)


if __name__ == "__main__":
    sys.exit(exit_status(main))
