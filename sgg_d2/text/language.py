"""The language models that a config names, loaded when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.text.bert import load_bert
from sgg_d2.text.clip import CLIP_SHAPE, ClipEncoder, load_clip
from sgg_d2.text.encoder import TextEncoder
from sgg_d2.text.glove import glove_vectors

GLOVE_SCALE = 0.4  # about the size of a GloVe component, which the papers' layers expect


@dataclass(frozen=True)
class Language:
    clip_name: str = ""
    clip_weights: str = ""
    word_source: str = "random"
    glove_file: str = ""
    device: str = "cpu"
    bert_name: str = ""
    centre: bool = True

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        clip, words = cfg.MODEL.TEXT_ENCODER, cfg.MODEL.WORD_VECTORS
        sources = clip.NAME, clip.WEIGHTS, words.SOURCE, words.GLOVE_FILE
        return cls(*sources, cfg.MODEL.DEVICE, cfg.MODEL.BERT.NAME, words.CENTRE)

    def encoder(self, kind: str = "clip") -> TextEncoder:
        """Return "clip" or "bert"."""
        if kind == "bert":
            return load_bert(self.bert_name, self.device)
        return load_clip(self.clip_name, self.clip_weights, self.device)

    def word_vectors(self, names: Sequence[str], dim: int, *, are_predicates: bool) -> Tensor:
        """Return one (dim,) vector per name."""
        match self.word_source:
            case "glove":
                return glove_vectors(names, dim, self.glove_file, average=are_predicates)
            case "random":
                return torch.randn(len(names), dim)
            case "bert":
                vectors = load_bert(self.bert_name, self.device).mean_states(names)
            case _:
                vectors = self.encoder().encode(names)
        if not self.centre:
            return vectors
        # An encoder's vectors lie in a narrow cone. Keep what tells the names apart.
        return F.normalize(vectors - vectors.mean(dim=0), dim=1) * GLOVE_SCALE * dim**0.5


def load_saved_encoder(folder: Path, device: str) -> TextEncoder:
    """Read what :meth:`TextEncoder.save` wrote."""
    if not folder.is_dir():
        raise InputError(f"{folder} is missing, and this model needs it. Copy the bundle again.")
    if (folder / CLIP_SHAPE).exists():
        return ClipEncoder.load(folder, device)
    return load_bert(str(folder), device)
