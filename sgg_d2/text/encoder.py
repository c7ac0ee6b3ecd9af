"""What HP needs of a frozen language model."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor


class TextEncoder:
    """Encodes plain texts, and prompts some of whose tokens are learned.

    It is deliberately no `nn.Module`, which keeps it out of optimizers and saved weights.
    """

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return (B, L, W) token embeddings, cut to the longest text, and the (B,) end positions.

        Each text lies between a start token and an end token.
        """
        raise NotImplementedError

    def encode_tokens(self, embeddings: Tensor, ends: Tensor) -> Tensor:
        """Return (B, D) features of the tokens up to `ends`. Gradients reach `embeddings`."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the model into a new folder, as JSON and safetensors."""
        raise NotImplementedError

    @torch.no_grad()
    def encode(self, texts: Sequence[str], batch_size: int = 256) -> Tensor:
        """Return the (B, D) unnormalised features of one or more texts."""
        batches = (texts[start : start + batch_size] for start in range(0, len(texts), batch_size))
        return torch.cat([self.encode_tokens(*self.tokenize(batch)) for batch in batches])
