"""Savings that are open only to weights which no longer change."""

import copy
from typing import Any

import torch
from detectron2.layers import FrozenBatchNorm2d
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

LARGE = 2**18  # weights in a layer


def _has_frozen_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and isinstance(
        getattr(module, "norm", 0), FrozenBatchNorm2d
    )


@torch.no_grad()
def fold_norms(network: nn.Module, dtype: torch.dtype) -> None:
    """Fold each frozen BatchNorm into its convolution, and store those as they are computed."""
    convs: list[Any] = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    for conv in convs:
        if _has_frozen_norm(conv):
            norm, conv.norm = conv.norm, None
            moments = norm.running_mean, norm.running_var, norm.eps
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, *moments, norm.weight, norm.bias
            )
        conv.weight.data = conv.weight.to(dtype, memory_format=torch.channels_last)
        if conv.bias is not None:
            conv.bias.data = conv.bias.to(dtype)
        conv.requires_grad_(False)


class FoldedCopy:
    """Gives a frozen network with its norms folded, and leaves the original as it is saved."""

    def __init__(self) -> None:
        self.key: object = None
        self.copy: Any = None

    def __call__(self, network: nn.Module, dtype: torch.dtype) -> nn.Module:
        tensors = [*network.parameters(), *network.buffers()]
        if any(tensor.requires_grad for tensor in tensors):
            self.key, self.copy = None, network
            return network
        key = dtype, [(x.data_ptr(), x.is_inference() or x._version) for x in tensors]
        if key != self.key:  # the weights have been loaded, moved or changed
            self.key, self.copy = key, network
            if any(map(_has_frozen_norm, network.modules())):
                fold_norms(folded := copy.deepcopy(network), dtype)
                self.copy = folded
        return self.copy


def store_in_bf16(module: nn.Module) -> None:
    """Round the large layers once. Autocast would do it for every image, and hold both."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.numel() >= LARGE:
            layer.to(torch.bfloat16)
