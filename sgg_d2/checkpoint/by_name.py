"""Carry weights over to a model with other classes and predicates, matching them by name."""

from collections import defaultdict

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.checkpoint.weights import unfilled_model
from sgg_d2.labels import Vocabulary

# By tensor, its axes that run over "objects" or "predicates", with the places that each name takes.
NameAxes = dict[str, list[tuple[int, str, int]]]


def name_axes(cfg: CfgNode) -> NameAxes:
    """See which axes grow with one more name. That needs nothing of a part, not even a plug-in."""

    def shapes(objects: int, predicates: int) -> dict[str, torch.Size]:
        grown = cfg.clone()
        grown.defrost()
        grown.MODEL.ROI_HEADS.NUM_CLASSES += objects
        grown.MODEL.RELATION.NUM_PREDICATES += predicates
        return {key: tensor.shape for key, tensor in unfilled_model(grown).state_dict().items()}

    axes, before = defaultdict(list), shapes(0, 0)
    for kind, after in (("objects", shapes(1, 0)), ("predicates", shapes(0, 1))):
        for key in before.keys() & after.keys():
            for axis, (old, new) in enumerate(zip(before[key], after[key], strict=True)):
                if new > old:
                    axes[key].append((axis, kind, new - old))
    return dict(axes)


def _places(old: tuple[str, ...], new: tuple[str, ...], width: int, size: int) -> Tensor:
    """Return the (2, K) old and new places of what both have, along a new axis of `size`."""
    index = {name: place for place, name in enumerate(old)}
    places = [(index[name], place) for place, name in enumerate(new) if name in index]
    if size == width * (len(new) + 1):  # the objects' background comes last
        places.append((len(old), len(new)))
    elif size == width * (len(new) - 1):  # the predicates' is first, and this leaves it out
        places = [(before - 1, after - 1) for before, after in places[1:]]
    starts = width * torch.tensor(places, dtype=torch.int64).view(-1, 2).T
    return (starts[:, :, None] + torch.arange(width)).flatten(1)


def matched_state(
    model: nn.Module, cfg: CfgNode, state: dict[str, Tensor], old: Vocabulary, new: Vocabulary
) -> dict[str, Tensor]:
    """Return those of a fresh model's tensors that `state` has something for, with that put in.

    A buffer over names is made from the names or the data, so it stays new, as do flags about it.
    """
    axes, parameters = name_axes(cfg), dict(model.named_parameters(remove_duplicate=False))
    matched = {}
    for key, own in model.state_dict().items():
        if key not in state or own.dtype == torch.bool or (key in axes and key not in parameters):
            continue
        shape = list(own.shape)
        sources, targets = ([torch.arange(size) for size in shape] for _ in range(2))
        for axis, kind, width in axes.get(key, []):
            names = getattr(old, kind), getattr(new, kind)
            sources[axis], targets[axis] = _places(*names, width, shape[axis])
            shape[axis] += width * (len(names[0]) - len(names[1]))
        if list(state[key].shape) != shape:
            continue
        matched[key] = state[key]
        if key in axes:
            source, target = (torch.meshgrid(x, indexing="ij") for x in (sources, targets))
            matched[key] = own.cpu().index_put(target, state[key][source].to(own.dtype))
    return matched
