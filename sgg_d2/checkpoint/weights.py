"""Put saved tensors into a model: all that it needs, or an error."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sgg_d2.errors import InputError, abridged

FORMAT_VERSION = 3  # of bundles and of training checkpoints

RELATION_HEAD = "roi_heads.relation_head."
_ENCODER = "relation_encoder."
_TRUNK = "backbone.bottom_up."
_BOX_HEAD = "roi_heads.box_head."
# The relation head's two trainable copies of the detector's FC layers.
_BOX_HEAD_COPIES = (f"{RELATION_HEAD}regions.head.", f"{RELATION_HEAD}regions.union.head.")
# A detector's parts that a task may have no use for.
_OPTIONAL = ("neck.", "proposal_generator.", "pixel_", "roi_heads.box_", "roi_heads.mask_")


def migrated(state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    """Bring an earlier format's tensors up to date. Settings that it lacks take their defaults."""
    if version < 2:  # HP's tail flags, which training now takes from the data
        state.pop(f"{RELATION_HEAD}classifier.is_tail", None)
    return state


def has_relation_head(state: dict[str, Tensor]) -> bool:
    return any(key.startswith(RELATION_HEAD) for key in state)


def has_detector(state: dict[str, Tensor]) -> bool:
    return "roi_heads.box_predictor.bbox_pred.weight" in state


def load_weights(
    model: nn.Module,
    state: dict[str, Tensor],
    path: Path,
    remedy: str = "Use the config and task that it was trained with.",
    *,
    adopt: bool = False,
) -> None:
    """Load every tensor of the model, or raise, naming the ones that do not fit.

    With `adopt`, the model takes the tensors out of `state` instead of copying them.
    """
    own = model.state_dict()
    unbuilt = tuple(part for part in _OPTIONAL if not any(key.startswith(part) for key in own))
    spare = (*unbuilt, "proposal_generator.anchor_generator.")  # old files saved the anchors
    problems = {
        "lacks": [key for key in own if key not in state],
        "has other shapes for": [k for k in own if k in state and own[k].shape != state[k].shape],
        "has unexpected": [k for k in state if k not in own and not k.startswith(spare)],
    }
    if found := [f"it {verb} {abridged(keys, 3)}" for verb, keys in problems.items() if keys]:
        raise InputError(f"{path} does not fit this model: {'; '.join(found)}. {remedy}")
    if not adopt:
        model.load_state_dict({key: state[key] for key in own})
        return
    taken = {}
    for key, old in own.items():
        is_last = old.ndim == 4 and not old.is_contiguous()
        layout = torch.channels_last if is_last else torch.preserve_format
        taken[key] = state.pop(key).to(old.device, old.dtype, memory_format=layout)
    model.load_state_dict(taken, assign=True)


class _NoRandomStart(TorchFunctionMode):
    """Leaves parameters unfilled, so that they take neither time nor memory before they load."""

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        tensor = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(tensor, nn.Parameter) and function.__name__.endswith(("normal_", "uniform_")):
            return tensor
        return function(*args, **kwargs or {})


def unfilled_model(cfg: CfgNode) -> Any:
    with _NoRandomStart():
        return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)


def model_with_weights(cfg: CfgNode, state: dict[str, Tensor], path: Path) -> Any:
    """Build the model in eval mode around the tensors, which leave `state`."""
    try:
        model = unfilled_model(cfg)
    except InputError:
        raise
    except Exception as error:  # each layer has its own way to refuse a size or a name
        raise InputError(
            f"no model can be built for {path} from its config ({error!r})."
        ) from error
    load_weights(model, state, path, adopt=True)
    return model.to(cfg.MODEL.DEVICE).eval()


def load_detector(model: nn.Module, state: dict[str, Tensor], path: Path) -> None:
    """Load a detector under a fresh relation head, whose FC layers start as its if they fit."""
    fresh = {k: v for k, v in model.state_dict().items() if k.startswith((RELATION_HEAD, _ENCODER))}
    layers = {k.removeprefix(_BOX_HEAD): v for k, v in state.items() if k.startswith(_BOX_HEAD)}
    copies = {prefix + key: value for prefix in _BOX_HEAD_COPIES for key, value in layers.items()}
    fit = all(key in fresh and fresh[key].shape == value.shape for key, value in copies.items())
    if fit and not any(key.startswith(_ENCODER) for key in fresh):  # they never saw its maps
        fresh |= copies
    if not fresh and all(key.startswith(_TRUNK) for key in state):
        # An ImageNet network, to start a detector from. Caffe2's have their statistics folded in.
        own = model.state_dict()
        fresh = {
            k: v
            for k, v in own.items()
            if k not in state and (not k.startswith(_TRUNK) or "running_" in k)
        }
    load_weights(model, state | fresh, path)


def fingerprint(model: nn.Module) -> int:
    """Tell models apart by the start of every tensor, since hashing gigabytes takes seconds."""
    state = model.state_dict()
    starts = (torch.atleast_1d(state[key])[:1].flatten()[:4096] for key in sorted(state))
    return zlib.crc32(torch.cat([x.cpu().float() for x in starts]).numpy().tobytes())
