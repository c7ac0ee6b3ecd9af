"""The text side of HP: learned prompts for predicates, and fixed texts for triplets."""

import torch
from torch import Tensor

from sgg_d2.labels import Vocabulary
from sgg_d2.text.clip import TextEncoder


class PromptEncoder:
    """Runs one vocabulary's prompts through a frozen text encoder."""

    def __init__(self, encoder: TextEncoder, vocabulary: Vocabulary):
        self.encoder = encoder
        self.objects = vocabulary.objects
        self.predicates = ("background", *vocabulary.predicates[1:])
        # Each "X" holds the place of a learned token.
        self.tokens, self.ends = encoder.tokenize([f"X {name} X ." for name in self.predicates])
        self.readouts = self.ends  # where each prompt's feature is read
        self._triplet_features: dict[tuple[int, ...], Tensor] = {}

    def encode_prompts(self, predicates: Tensor, learned: Tensor) -> Tensor:
        """Return (B, D) features of the prompts: start, Vs, predicate name, Vo, ".", end.

        Args:
            predicates: (B,) indices.
            learned: (B, 2, W) the tokens Vs and Vo of each.
        """
        tokens, ends = self.tokens[predicates], self.ends[predicates]
        rows = torch.arange(len(ends), device=ends.device)[:, None]
        places = torch.stack([torch.ones_like(ends), ends - 2], dim=1)
        return self.encoder.encode_tokens(
            tokens.index_put((rows, places), learned), self.readouts[predicates]
        )

    def encode_triplets(self, triplets: Tensor) -> Tensor:
        """Return (B, D) features of "subject predicate object", encoding each text only once.

        Args:
            triplets: (B, 3) subject class, object class and predicate. B is at least 1.
        """
        keys = [tuple(row) for row in triplets.tolist()]
        if new := sorted(set(keys) - self._triplet_features.keys()):
            texts = [f"{self.objects[s]} {self.predicates[p]} {self.objects[o]}" for s, o, p in new]
            self._triplet_features.update(zip(new, self.encoder.encode(texts), strict=True))
        return torch.stack([self._triplet_features[key] for key in keys])
