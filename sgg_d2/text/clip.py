"""CLIP's frozen text encoder, for plain texts and for prompts with learned tokens."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sgg_d2.errors import InputError
from sgg_d2.precision import in_float32

_PLAIN_TOWER = {"context_length", "vocab_size", "width", "heads", "layers"}


@in_float32
def _causal_attention(qkv: Tensor) -> Tensor:
    """Turn (B, L, 3, heads, width) queries, keys and values into (B × L, heads × width) rows."""
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    with sdpa_kernel(SDPBackend.MATH):
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


class TextEncoder:
    """The text tower of an open_clip model.

    It is deliberately no `nn.Module`, which keeps it out of optimizers and saved weights.
    """

    def __init__(self, clip: Any, tokenizer: Callable[[Sequence[str]], Tensor]):
        self.clip = clip.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.device = clip.positional_embedding.device

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return (B, L, W) token embeddings, cut to the longest text, and the (B,) end positions.

        Attention is causal, so the padding that is cut could not have changed any output.
        """
        tokens = self.tokenizer(texts).to(self.device)
        ends = tokens.argmax(dim=1)  # the end token has the highest id
        return self.clip.token_embedding(tokens[:, : int(ends.max()) + 1]), ends

    def encode_tokens(self, embeddings: Tensor, ends: Tensor) -> Tensor:
        """Return (B, D) features read at `ends`. Gradients flow through to `embeddings`.

        This runs open_clip's layers on the texts' tokens alone, packed into rows. Its own forward
        would spend most of HP's training step on padding and on a kernel meant for long texts.
        """
        clip, (batch, length, _) = self.clip, embeddings.shape
        places = (
            (torch.arange(length, device=self.device) <= ends[:, None]).flatten().nonzero()[:, 0]
        )
        rows = (embeddings + clip.positional_embedding[:length]).flatten(0, 1)[places]
        for block in clip.transformer.resblocks:
            attention = block.attn
            qkv = F.linear(block.ln_1(rows), attention.in_proj_weight, attention.in_proj_bias)
            padded = qkv.new_zeros(batch * length, qkv.shape[1]).index_copy_(0, places, qkv)
            mixed = _causal_attention(padded.view(batch, length, 3, attention.num_heads, -1))
            rows = rows + attention.out_proj(mixed.index_select(0, places))
            rows = rows + block.mlp(block.ln_2(rows))
        return clip.ln_final(rows[(ends + 1).cumsum(dim=0) - 1]) @ clip.text_projection

    @torch.no_grad()
    def encode(self, texts: Sequence[str], batch_size: int = 256) -> Tensor:
        """Return the (B, D) unnormalised features of one or more texts."""
        batches = (texts[start : start + batch_size] for start in range(0, len(texts), batch_size))
        return torch.cat([self.encode_tokens(*self.tokenize(batch)) for batch in batches])


def text_encoder_widths(name: str) -> tuple[int, int]:
    """Return the token width and output width of an open_clip model, without loading it."""
    import open_clip  # slow to import, and never needed for prediction

    config = open_clip.get_model_config(name)
    if config is None or config.get("custom_text") or config["text_cfg"].keys() - _PLAIN_TOWER:
        raise InputError(
            f"MODEL.TEXT_ENCODER.NAME {name!r} is not an open_clip model with CLIP's own text "
            "tower. Use one such as RN50-quickgelu or RN101-quickgelu."
        )
    return config["text_cfg"]["width"], config["embed_dim"]


@cache
def load_text_encoder(name: str, weights: str, device: str) -> TextEncoder:
    """Load pretrained weights by tag or from a file. Never falls back to random ones."""
    import open_clip

    if not name:
        raise InputError("this model needs CLIP: set MODEL.TEXT_ENCODER.NAME to RN50-quickgelu.")
    try:
        with torch.random.fork_rng([]):  # a run must not depend on whether this was cached
            clip = open_clip.create_model(name, weights or None, require_pretrained=True)
    except Exception as error:  # hubs, HTTP clients and torch each raise their own kinds
        raise InputError(
            f"could not load the CLIP text encoder {name} ({weights}): {error}\nIt downloads from "
            "huggingface.co on first use. Offline, set MODEL.TEXT_ENCODER.WEIGHTS to a copy of its "
            "open_clip_model.safetensors."
        ) from None
    del clip.visual
    return TextEncoder(clip.to(device), open_clip.get_tokenizer(name))
