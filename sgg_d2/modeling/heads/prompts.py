"""The text side of HP: learned prompts for predicates, and fixed texts for triplets."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.precision import in_float32
from sgg_d2.text.encoder import TextEncoder

MAX_TABLE_BYTES = 4 * 2**30
MAX_RECENT_BYTES = 2**28
GROUP = 128  # triplets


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
        self._groups: dict[tuple[int, ...], tuple[tuple[int, ...], ...]] = {}
        self._recent_pairs: dict[tuple[int, ...], Tensor] = {}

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

    @cached_property
    def names(self) -> Tensor:
        """(R, D) features of the bare names: the fixed prompts, RP."""
        with torch.autocast(self.ends.device.type, enabled=False):
            return self.encoder.encode(self.predicates)

    def encode_triplets(self, triplets: Tensor) -> Tensor:
        """Return (B, D) features of "subject predicate object", encoding each text only once.

        Args:
            triplets: (B, 3) subject class, object class and predicate. B is at least 1.
        """
        keys = [tuple(row) for row in triplets.tolist()]
        features, new = self._triplet_features, set(keys) - self._triplet_features.keys()
        for group in {self._groups[key] for key in new if key in self._groups}:
            features.update(zip(group, self._encode_rows(group, len(group)), strict=True))
        if rest := sorted(new - self._groups.keys()):
            features.update(zip(rest, self._encode_rows(rest, 1), strict=True))
        return torch.stack([features[key] for key in keys])

    def expect(self, triplets: np.ndarray) -> None:
        """Sort a training set's (G, 3) triplets into the groups that will be encoded together."""
        keys = list(map(tuple, np.unique(triplets, axis=0).tolist()))
        groups = (tuple(keys[start : start + GROUP]) for start in range(0, len(keys), GROUP))
        self._groups = {key: group for group in groups for key in group}

    def encode_pairs(self, classes: Sequence[Sequence[int]]) -> Tensor:
        """Return (U, R, D) unit features of every triplet of U subject and object classes."""
        rows = [(*pair, predicate) for pair in classes for predicate in range(len(self.predicates))]
        features = self._encode_rows(rows, len(self.predicates))
        return F.normalize(features.float(), dim=1).unflatten(0, (len(classes), -1))

    def recall_pairs(self, classes: Sequence[Sequence[int]]) -> Tensor:
        """As :meth:`encode_pairs`, but keep the latest: an image's chunks repeat their classes."""
        recent, is_rounded = self._recent_pairs, torch.is_autocast_enabled(self.ends.device.type)
        keys = [(*pair, is_rounded) for pair in classes]
        if new := [key for key in keys if key not in recent]:
            features = self.encode_pairs([key[:2] for key in new])
            recent.update(zip(new, map(torch.clone, features), strict=True))
        result = torch.stack([recent[key] for key in keys])
        for key in list(recent)[: -max(1, MAX_RECENT_BYTES // result[0].nbytes)]:
            del recent[key]
        return result

    def _encode_rows(self, rows: Sequence[tuple[int, ...]], together: int) -> Tensor:
        """`together` rows make one entry of a cache.

        A text's last bits depend on the others in its batch, and a resumed run has other entries
        to fill. So where runs must repeat, each entry is a batch of its own.
        """
        texts = [f"{self.objects[s]} {self.predicates[p]} {self.objects[o]}" for s, o, p in rows]
        if torch.are_deterministic_algorithms_enabled():
            return self.encoder.encode(texts, together)
        return self.encoder.encode(texts)


class TripletTable(nn.Module):
    """EDTP: every triplet's feature, computed once and saved with the weights."""

    features: Tensor
    is_filled: Tensor

    def __init__(self, num_classes: int, num_predicates: int, dim: int):
        super().__init__()
        if (size := 2 * num_classes**2 * num_predicates * dim) > MAX_TABLE_BYTES:
            raise InputError(
                f"EDTP's table would take {size / 2**30:.1f} GB, and the limit is "
                f"{MAX_TABLE_BYTES // 2**30}. BP_FORMAT dtp gives the same scores without one."
            )
        shape = num_classes, num_classes, num_predicates, dim
        self.register_buffer("features", torch.zeros(shape, dtype=torch.float16))
        self.register_buffer("is_filled", torch.tensor(False))

    @torch.no_grad()
    def fill(self, text: PromptEncoder) -> None:
        if not self.is_filled:
            for subject, row in enumerate(tqdm(self.features, "Encoding every triplet", delay=2)):
                row.copy_(text.encode_pairs([(subject, other) for other in range(len(row))]))
            self.is_filled.fill_(True)

    def forward(self, classes: Tensor) -> Tensor:
        """Return what :meth:`PromptEncoder.encode_pairs` would for (U, 2) classes."""
        return self.features[classes[:, 0], classes[:, 1]].float()


@in_float32
def grouped_cosine(visual: Tensor, vectors: Tensor, groups: Tensor) -> Tensor:
    """Return (P, R) cosines of each row with the unit `vectors` (U, R, D) of its group.

    One product a group, since gathering the vectors would take (P, R, D).
    """
    order = groups.argsort()
    parts = F.normalize(visual[order], dim=1).split(groups.bincount().tolist())
    cosines = [part @ own.T for part, own in zip(parts, vectors, strict=True)]
    return torch.cat(cosines)[order.argsort()]
