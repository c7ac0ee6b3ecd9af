"""How readily a causal language model puts each of R predicates with each of C classes."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.precision import use_bf16
from sgg_d2.text.hub import loading

MAX_COMBINATIONS = 10**6  # of a class and a predicate; Visual Genome has 7,500


@torch.no_grad()
def log_likelihoods(
    model: Any, tokenizer: Any, starts: Sequence[str], ends: Sequence[str]
) -> Tensor:
    """Return (S, E) log probabilities that each start of a text goes on with each end.

    The ends' tokens form a tree, which is read after a start in one pass, with each token attending
    only to its ancestors. So neither the start nor any last token is read for every text.
    """

    def tokens(text: str) -> tuple[int, ...]:
        return tuple(tokenizer(text, add_special_tokens=False).input_ids)

    paths = [tokens(f" {end}") for end in ends]
    nodes = sorted({path[:depth] for path in paths for depth in range(len(path))})
    place = {node: index for index, node in enumerate(nodes)}
    is_ancestor = torch.tensor([[own[: len(other)] == other for other in nodes] for own in nodes])
    steps = [(i, place[x[:d]], x[d]) for i, x in enumerate(paths) for d in range(len(x))]
    owners, parents, choices = torch.tensor(steps).T

    rows = []
    for start in tqdm(starts, "Asking the language model", delay=2):
        text = tokenizer.eos_token_id, *tokens(start)
        root = len(text) - 1
        sees = torch.ones(root + len(nodes), root + len(nodes), dtype=torch.bool).tril()
        sees[root:, root:] = is_ancestor
        inputs = {
            "input_ids": torch.tensor([*text, *(node[-1] for node in nodes[1:])]),
            "position_ids": torch.tensor([*range(root), *(root + len(node) for node in nodes)]),
            "attention_mask": sees[None],
        }
        output = model(**{k: x[None].to(model.device) for k, x in inputs.items()})
        chosen = output.logits[0, root:].float().log_softmax(dim=1)[parents, choices]
        rows.append(torch.zeros(len(ends)).index_add(0, owners, chosen.cpu()))
    return torch.stack(rows)


@cache
def affinities(name: str, vocabulary: Vocabulary, device: str) -> Tensor:
    """Return (2, C, R - 1) log odds of each predicate after a subject, and before an object.

    How common a word is by itself is taken off, since the training set knows that better.
    """
    if len(vocabulary.objects) * len(vocabulary.predicates) > MAX_COMBINATIONS:
        raise InputError(
            f"the language bias reads at most {MAX_COMBINATIONS:,} combinations of a class and a "
            "predicate. Set MODEL.RELATION.LANGUAGE_BIAS.WEIGHT 0."
        )
    with loading(name, "language model", "MODEL.RELATION.LANGUAGE_BIAS.NAME"):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        model: Any = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=torch.bfloat16 if use_bf16("auto", torch.device(device)) else torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="sdpa",  # a model's own config could name code on the hub
        )
        reader = model.to(device), AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    classes, predicates = (
        [text.replace("_", " ") for text in texts]
        for texts in (vocabulary.objects, vocabulary.predicates[1:])
    )
    after = log_likelihoods(*reader, [f"A photo of a {x}" for x in classes], predicates)
    before = log_likelihoods(*reader, [f"In the photo it is {x} the" for x in predicates], classes)
    tables = torch.stack([after, before.T])
    tables = tables - tables.mean(dim=1, keepdim=True)
    return tables - tables.mean(dim=2, keepdim=True)
