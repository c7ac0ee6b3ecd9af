"""Run a bundle over one split of a dataset folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from tqdm import tqdm

from sgg_d2.catalog import labels_of
from sgg_d2.checkpoint import load_bundle, ready
from sgg_d2.data import register_folder
from sgg_d2.data.novel import BASE_SUFFIX, register_base
from sgg_d2.engine.loaders import build_test_loader
from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.folder import read_folder
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import ContextOutput, RelationBatch, SceneGraphRCNN


@dataclass(frozen=True)
class BundleOnSplit:
    model: SceneGraphRCNN
    cfg: CfgNode
    vocabulary: Vocabulary
    dataset_name: str

    @classmethod
    def open(cls, bundle: Path, data: Path, split: str, precision: str) -> Self:
        model, cfg, vocabulary = load_bundle(ready.find_bundle(bundle))
        if model.relation_head is None:
            raise InputError(f"{bundle} is a detector alone, and this needs a relation head.")
        model.precision, cfg.DATALOADER.NUM_WORKERS = precision, 0
        folder = read_folder(data)
        if split not in folder.splits or not any(
            len(image.relations) for image in folder.splits[split].images
        ):
            raise InputError(f"{data} has no {split} split with relations. Add a {split}.json.")
        # Those that were withheld from training count as unannotated, as they did there.
        unknown = [x for x in folder.vocabulary.predicates if x not in vocabulary.predicate_index]
        names = register_folder(folder, "folder", vocabulary | Vocabulary.of([], unknown))
        name = names[split]
        if unknown:
            register_base(names.values(), [names["train"]], vocabulary)
            name += BASE_SUFFIX
            if not any(len(image.relations) for image in labels_of(name)):
                raise InputError(f"{bundle} knows no predicate of {data}'s {split} split.")
            print(f"Left out, as the model does not know them: {abridged(unknown)}.")
        return cls(model, cfg, vocabulary, name)

    def images(
        self, task: str
    ) -> Iterator[tuple[list[dict[str, Any]], RelationBatch, ContextOutput]]:
        """Yield each image's inputs, batch and context, with autocast on and gradients off."""
        cfg = self.cfg.clone()
        cfg.MODEL.RELATION.TASK, cfg.TEST.IMS_PER_BATCH = task, 1
        for inputs in tqdm(build_test_loader(cfg, self.dataset_name), unit="photo", delay=2):
            with torch.no_grad(), self.model.autocast():
                yield inputs, *self.model.relation_head.perceive(*self.model.perceive(inputs))
