"""The language models that a config names, loaded when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import unknown_name
from sgg_d2.text.clip import TextEncoder, load_text_encoder
from sgg_d2.text.glove import glove_vectors

GLOVE_SCALE = 0.4  # about the size of a GloVe component, which the papers' layers expect


@dataclass(frozen=True)
class Language:
    encoder_name: str = ""
    encoder_weights: str = ""
    word_source: str = "random"
    glove_file: str = ""
    device: str = "cpu"

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        encoder, words = cfg.MODEL.TEXT_ENCODER, cfg.MODEL.WORD_VECTORS
        return cls(encoder.NAME, encoder.WEIGHTS, words.SOURCE, words.GLOVE_FILE, cfg.MODEL.DEVICE)

    @property
    def encoder(self) -> TextEncoder:
        return load_text_encoder(self.encoder_name, self.encoder_weights, self.device)

    def word_vectors(self, names: Sequence[str], dim: int, *, are_predicates: bool) -> Tensor:
        """Return one (dim,) vector per name."""
        match self.word_source:
            case "glove":
                return glove_vectors(names, dim, self.glove_file, average=are_predicates)
            case "clip":
                # CLIP's vectors lie in a narrow cone. Keep what tells the names apart.
                vectors = self.encoder.encode(names)
                return F.normalize(vectors - vectors.mean(dim=0), dim=1) * GLOVE_SCALE * dim**0.5
            case "random":
                return torch.randn(len(names), dim)
        raise unknown_name(
            "MODEL.WORD_VECTORS.SOURCE", self.word_source, ["glove", "clip", "random"]
        )
