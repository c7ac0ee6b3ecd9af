"""The optimizer, which differs from detectron2's in clipping and weight decay."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from sgg_d2.errors import unknown_name


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """As in the papers' code, whatever is named a bias counts as one, LSTMs' included.

    `SOLVER.CLIP_GRADIENTS.CLIP_TYPE` may also be "full_model": one norm over all parameters.
    """
    solver = cfg.SOLVER
    rate = solver.BASE_LR * (solver.IMS_PER_BATCH if solver.RATE_PER_IMAGE else 1)
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    decay = solver.WEIGHT_DECAY if solver.WEIGHT_DECAY_BIAS is None else solver.WEIGHT_DECAY_BIAS
    norms = {p for m in model.modules() if "Norm" in type(m).__name__ for p in m.parameters()}
    weights = [p for name, p in trained.items() if "bias" not in name]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in weights if p not in norms]},
        {"params": [p for p in weights if p in norms], "weight_decay": solver.WEIGHT_DECAY_NORM},
        {
            "params": [p for name, p in trained.items() if "bias" in name],
            "lr": rate * solver.BIAS_LR_FACTOR,
            "weight_decay": decay,
        },
    ]
    options = {"lr": rate, "weight_decay": solver.WEIGHT_DECAY, "fused": True}
    optimizer: torch.optim.Optimizer
    match solver.OPTIMIZER:
        case "sgd":
            options |= {"momentum": solver.MOMENTUM, "nesterov": solver.NESTEROV}
            optimizer = torch.optim.SGD(groups, **options)
            _start_momentum(optimizer)
            optimizer.register_load_state_dict_post_hook(_start_momentum)
        case "adamw":
            optimizer = torch.optim.AdamW(groups, **options)
        case other:
            raise unknown_name("SOLVER.OPTIMIZER", other, ["sgd", "adamw"])

    clip = solver.CLIP_GRADIENTS
    if not (clip.ENABLED and clip.CLIP_TYPE == "full_model"):
        return maybe_add_gradient_clipping(cfg, optimizer)

    def clip_gradients(*_: Any) -> None:
        nn.utils.clip_grad_norm_(trained.values(), clip.CLIP_VALUE, clip.NORM_TYPE)

    optimizer.register_step_pre_hook(clip_gradients)
    return optimizer


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """The fused step can't start the momentum of a parameter whose first gradient comes late."""
    for group in optimizer.param_groups:
        for parameter in group["params"] if group["momentum"] else []:
            optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
