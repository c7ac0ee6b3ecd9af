"""What the relation head shares between processes."""

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F


def gather_rows(rows: Tensor) -> Tensor:
    """Concatenate every rank's rows, for a loss that all ranks then compute alike.

    Gradients reach only this rank's rows, and are scaled to undo DDP's averaging over ranks.
    """
    if (world_size := comm.get_world_size()) == 1:
        return rows
    parts = [part.to(rows.device) for part in comm.all_gather(rows.detach().cpu())]
    parts[comm.get_rank()] = rows.detach() + world_size * (rows - rows.detach())
    return torch.cat(parts)


def sum_over_ranks(values: Tensor) -> Tensor:
    """Return the sum of every rank's values, without gradient. All ranks must call it alike."""
    total = values.detach().clone()
    if comm.get_world_size() > 1:
        dist.all_reduce(total)
    return total


def mean_over_ranks(losses: Tensor, weights: Tensor | None = None) -> Tensor:
    """Reduce (rows,) losses so that DDP's average is their (weighted) mean over the whole batch.

    Ranks differ in their numbers of rows, so an average of their means would not be. Every rank
    must call this equally often.
    """
    weights = torch.ones_like(losses) if weights is None else weights
    total = sum_over_ranks(weights.sum())
    return (weights * losses).sum() * comm.get_world_size() / torch.where(total > 0, total, 1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return mean_over_ranks(F.cross_entropy(logits.float(), labels, reduction="none"))


def share_norm_statistics(model: nn.Module) -> None:
    """Give every rank the first one's running statistics, which are the ones that get saved."""
    if comm.get_world_size() > 1:
        for name, buffer in model.named_buffers():
            if name.endswith(("mean", "running_var")):
                dist.broadcast(buffer, src=0)
