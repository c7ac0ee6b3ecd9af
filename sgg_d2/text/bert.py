"""BERT as a frozen text encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgg_d2.errors import InputError, require
from sgg_d2.text.encoder import TextEncoder


class BertEncoder(TextEncoder):
    """A text's feature is the last state of its [CLS] token."""

    def __init__(self, bert: Any, tokenizer: Any):
        self.bert = bert.eval().requires_grad_(False)
        self.tokenizer = tokenizer

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        batch = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        batch = batch.to(self.bert.device)
        return self.bert.get_input_embeddings()(batch.input_ids), batch.attention_mask.sum(1) - 1

    def _states(self, embeddings: Tensor, ends: Tensor) -> Tensor:
        mask = torch.arange(embeddings.shape[1], device=ends.device) <= ends[:, None]
        return self.bert(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state

    def encode_tokens(self, embeddings: Tensor, ends: Tensor) -> Tensor:
        return self._states(embeddings, ends)[:, 0]

    @torch.no_grad()
    def mean_states(self, texts: Sequence[str]) -> Tensor:
        """Return (B, D) means of the last states of each text's own tokens."""
        embeddings, ends = self.tokenize(texts)
        states = zip(self._states(embeddings, ends), ends.tolist(), strict=True)
        return torch.stack([rows[1 : max(end, 2)].mean(dim=0) for rows, end in states])

    def save(self, folder: Path) -> None:
        self.bert.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    require("transformers", "BERT")
    try:
        with torch.random.fork_rng([]):  # a run must not depend on whether this was cached
            yield
    except Exception as error:  # hubs, HTTP clients and torch each raise their own kinds
        raise InputError(
            f"could not load the BERT model {name}: {error}\nIt downloads from huggingface.co on "
            "first use. Offline, set MODEL.BERT.NAME to a folder with a copy of it."
        ) from None


def bert_width(name: str) -> int:
    with _loading(name):
        from transformers import BertConfig

        return BertConfig.get_config_dict(name)[0]["hidden_size"]


@cache
def load_bert(name: str, device: str) -> BertEncoder:
    """Load pretrained weights by name or from a folder. Never falls back to random ones."""
    with _loading(name):
        from transformers import BertModel, BertTokenizer

        loaded: Any = BertModel.from_pretrained(
            name,
            add_pooling_layer=False,
            use_safetensors=True,
            attn_implementation="sdpa",  # a model's own config could name code on the hub
            output_loading_info=True,
        )
        bert, report = loaded
        if report["missing_keys"]:
            raise ValueError(f"it lacks {min(report['missing_keys'])}")
        return BertEncoder(bert.to(device), BertTokenizer.from_pretrained(name))
