"""CLIP's frozen text encoder, for plain texts and for prompts with learned tokens."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sgg_d2.errors import InputError
from sgg_d2.precision import in_float32
from sgg_d2.text.encoder import TextEncoder

_PLAIN_TOWER = {"context_length", "vocab_size", "width", "heads", "layers"}
CLIP_SHAPE, _WEIGHTS = "clip_text.json", "model.safetensors"


@dataclass(frozen=True)
class _Tower:
    vocab_size: int
    width: int
    output_dim: int
    context_length: int
    heads: int
    layers: int
    quick_gelu: bool


@in_float32
def _causal_attention(qkv: Tensor) -> Tensor:
    """Turn (B, L, 3, heads, width) queries, keys and values into (B × L, heads × width) rows."""
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    with sdpa_kernel(SDPBackend.MATH):
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)


class ClipEncoder(TextEncoder):
    """The text tower of an open_clip model. A text's feature is read at its end token."""

    def __init__(self, clip: Any, tokenizer: Callable[[Sequence[str]], Tensor]):
        self.clip = clip.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.device = clip.positional_embedding.device

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Attention is causal, so the padding that is cut could not have changed any output."""
        tokens = self.tokenizer(texts).to(self.device)
        ends = tokens.argmax(dim=1)  # the end token has the highest id
        return self.clip.token_embedding(tokens[:, : int(ends.max()) + 1]), ends

    def encode_tokens(self, embeddings: Tensor, ends: Tensor) -> Tensor:
        """Run open_clip's layers on the texts' tokens alone, packed into rows.

        Its own forward would spend most of HP's training step on padding and on a kernel meant for
        long texts.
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

    def save(self, folder: Path) -> None:
        from open_clip.transformer import QuickGELU

        clip, blocks = self.clip, self.clip.transformer.resblocks
        shape = _Tower(
            vocab_size=clip.token_embedding.num_embeddings,
            width=clip.token_embedding.embedding_dim,
            output_dim=clip.text_projection.shape[1],
            context_length=len(clip.positional_embedding),
            heads=blocks[0].attn.num_heads,
            layers=len(blocks),
            quick_gelu=isinstance(blocks[0].mlp.gelu, QuickGELU),
        )
        folder.mkdir()
        (folder / CLIP_SHAPE).write_bytes(msgspec.json.encode(shape))
        state = {k: v.contiguous() for k, v in clip.state_dict().items() if k != "logit_scale"}
        save_file(state, folder / _WEIGHTS)

    @classmethod
    def load(cls, folder: Path, device: str) -> Self:
        """Read what :meth:`save` wrote."""
        from open_clip.tokenizer import SimpleTokenizer
        from open_clip.transformer import QuickGELU, TextTransformer

        try:
            shape = asdict(msgspec.json.decode((folder / CLIP_SHAPE).read_bytes(), type=_Tower))
            tower = TextTransformer(
                act_layer=QuickGELU if shape.pop("quick_gelu") else nn.GELU, **shape
            )
            tower.load_state_dict(load_file(folder / _WEIGHTS))
        except (ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(f"{folder}: damaged ({error}). Copy the bundle again.") from None
        return cls(tower.to(device), SimpleTokenizer(context_length=shape["context_length"]))


def clip_widths(name: str) -> tuple[int, int]:
    """Return the token width and output width of an open_clip model, without loading it."""
    import open_clip  # slow to import, and never needed for prediction

    try:
        config = open_clip.get_model_config(name)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"MODEL.TEXT_ENCODER.NAME {name!r} can't be read ({error}).") from None
    if config is None or config.get("custom_text") or config["text_cfg"].keys() - _PLAIN_TOWER:
        raise InputError(
            f"MODEL.TEXT_ENCODER.NAME {name!r} is not an open_clip model with CLIP's own text "
            "tower. Use one such as RN50-quickgelu or RN101-quickgelu."
        )
    return config["text_cfg"]["width"], config["embed_dim"]


@cache
def load_clip(name: str, weights: str, device: str) -> ClipEncoder:
    """Load pretrained weights by tag or from a file. Never falls back to random ones."""
    import open_clip

    if not name:
        raise InputError("this model needs CLIP: set MODEL.TEXT_ENCODER.NAME to RN50-quickgelu.")
    clip_widths(name)  # a name may come from a bundle, and other towers can ask for remote code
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
    return ClipEncoder(clip.to(device), open_clip.get_tokenizer(name))
