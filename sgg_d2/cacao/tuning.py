"""Train the generator's three parts in turn, and ask it for predicates."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from tqdm import tqdm

from sgg_d2.cacao.model import PredicateGenerator
from sgg_d2.cacao.triplets import Query

STAGES = ("visual", "prompts", "head")
_BATCH_SIZE, _RATE, _DECAY = 32, 3e-4, 4e-4
_INFERENCE_BATCH_SIZE = 128


@torch.no_grad()
def _in_batches(
    model: PredicateGenerator,
    function: Callable[[list[Query]], Tensor],
    queries: Sequence[Query],
    title: str,
) -> Tensor:
    """Apply a function to batches of like length, and return its rows in the queries' order."""
    model.eval()
    order = torch.tensor([len(model.text(query)[0]) for query in queries]).argsort(stable=True)
    batches = tqdm(order.split(_INFERENCE_BATCH_SIZE), title, delay=2, mininterval=1)
    rows = torch.cat([function([queries[index] for index in batch.tolist()]) for batch in batches])
    return rows[order.argsort()]


def predict(model: PredicateGenerator, queries: Sequence[Query]) -> list[int]:
    """Return each query's best output."""
    return _in_batches(model, lambda b: model(b).argmax(dim=1), queries, "Predicting").tolist()


def train_stage(
    model: PredicateGenerator,
    stage: str,
    queries: Sequence[Query],
    labels: Tensor,
    loss: nn.Module,
    epochs: int,
) -> None:
    """Train the part that `stage` names. The others stay frozen, and draw no dropout."""
    states = _in_batches(model, model.at_mask, queries, "Caching") if stage == "head" else None
    model.eval().requires_grad_(False)
    part = model.get_submodule(stage).train().requires_grad_(True)
    optimizer = torch.optim.AdamW(part.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    batches = [b for _ in range(epochs) for b in torch.randperm(len(queries)).split(_BATCH_SIZE)]
    for batch in tqdm(batches, f"Tuning the {stage} stage", delay=2, mininterval=1):
        if states is None:
            logits = model([queries[index] for index in batch.tolist()])
        else:
            logits = model.classify(states[batch])
        loss(logits, labels[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
