"""BERT fills in "subject [MASK] object", after prompts made from the photo."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.models.bert.modeling_bert import BertLayer

from sgg_d2.cacao.features import PhotoFeatures
from sgg_d2.cacao.triplets import Query

NUM_TEXT_PROMPTS = 10
_NAME_TOKENS = 8  # two names, the prompts and three special tokens fit the release's 30


class PredicateGenerator(nn.Module):
    """`visual`, `prompts` and `head` are trained, each in a stage of its own."""

    def __init__(
        self, *, bert: Any, tokenizer: Any, features: PhotoFeatures, outputs: int, bf16: bool
    ):
        super().__init__()
        self.bert, self.features, self.bf16 = bert, features, bf16
        self.special = tokenizer.cls_token_id, tokenizer.mask_token_id, tokenizer.sep_token_id
        self.tokens = cache(lambda name: tokenizer.encode(name, add_special_tokens=False))
        width, words = bert.config.hidden_size, bert.get_input_embeddings().weight
        resize = nn.Identity() if features.width == width else nn.Linear(features.width, width)
        self.visual = nn.Sequential(resize, BertLayer(bert.config))
        # BERT's [unused0] to [unused9], as in the release.
        self.prompts = nn.Embedding.from_pretrained(words[1 : 1 + NUM_TEXT_PROMPTS].clone())
        linear = nn.Linear(len(words), outputs)
        nn.init.xavier_normal_(linear.weight)
        nn.init.zeros_(linear.bias)
        self.head = nn.Sequential(nn.LeakyReLU(0.01), linear, nn.Dropout(0.1))

    def embed(self, names: Sequence[str]) -> Tensor:
        """Return each name's mean token embedding, (len(names), D), on the CPU."""
        words = self.bert.get_input_embeddings().weight.cpu()
        return torch.stack([words[self.tokens(name)].mean(dim=0) for name in names]).nan_to_num()

    def text(self, query: Query) -> tuple[list[int], int]:
        """Return the tokens of "[CLS] subject [MASK] object [SEP]", and the mask's place."""
        subject, object_ = (self.tokens(name)[:_NAME_TOKENS] for name in query[1:])
        first, mask, last = self.special
        return [first, *subject, mask, *object_, last], 1 + len(subject)

    def at_mask(self, queries: Sequence[Query]) -> Tensor:
        """Return BERT's (B, D) last states at the masks."""
        device, bert = self.bert.device, self.bert.bert
        texts, places = zip(*map(self.text, queries), strict=True)
        ids = pad_sequence([torch.tensor(text) for text in texts], True, -1).to(device)
        photos, photo_of = self.features([query.photo for query in queries])
        with torch.autocast(device.type, torch.bfloat16, self.bf16):
            visual = self.visual(photos.to(device))[photo_of]
            prompts = self.prompts.weight.expand(len(ids), -1, -1)
            words = bert.embeddings.word_embeddings(ids.clamp(min=0))
            text = bert.embeddings(inputs_embeds=torch.cat([prompts, words], dim=1))
            before = visual.shape[1] + NUM_TEXT_PROMPTS
            attended = F.pad(ids >= 0, (before, 0), value=True)[:, None, None]
            states = bert.encoder(torch.cat([visual, text], dim=1), attended).last_hidden_state
        return states[torch.arange(len(ids)), before + torch.tensor(places)]

    def classify(self, states: Tensor) -> Tensor:
        """Turn (B, D) states into scores of BERT's words, and those into (B, R) logits."""
        with torch.autocast(states.device.type, torch.bfloat16, self.bf16):
            scores = self.bert.cls(states)
        return self.head(scores.float())

    def forward(self, queries: Sequence[Query]) -> Tensor:
        return self.classify(self.at_mask(queries))
