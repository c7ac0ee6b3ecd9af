"""What the relation head shares between processes."""

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn


def gather_rows(rows: Tensor) -> Tensor:
    """Concatenate every rank's rows, for a loss that all ranks then compute alike.

    Gradients reach only this rank's rows, and are scaled to undo DDP's averaging over ranks.
    """
    if (world_size := comm.get_world_size()) == 1:
        return rows
    parts = [part.to(rows.device) for part in comm.all_gather(rows.detach().cpu())]
    parts[comm.get_rank()] = rows.detach() + world_size * (rows - rows.detach())
    return torch.cat(parts)


def share_norm_statistics(model: nn.Module) -> None:
    """Give every rank the first one's BatchNorm statistics, which are the ones that get saved."""
    if comm.get_world_size() > 1:
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer, src=0)
