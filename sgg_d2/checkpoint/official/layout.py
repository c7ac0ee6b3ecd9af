"""Rearrange official tensors, which have the background class first, into our layers."""

import re
from collections import defaultdict

import torch
from torch import Tensor

from sgg_d2.checkpoint.official.names import UNUSED, our_name

_ROW_PER_CLASS = re.compile(
    r"(inputs\.words|edge_words|embedding\.words|classify|labeller(\.1)?|cls_score)\.(weight|bias)$"
)


def rearranged(state: dict[str, Tensor], *, causal: bool, penet: bool) -> dict[str, Tensor]:
    groups = defaultdict(list)
    # The order of concatenation: queries, keys, values; the gated product, then the shortcut.
    for key in sorted(state, key=lambda k: ("w_vs" in k, "w_ks" in k, "ctx_compress" in k)):
        if not UNUSED.search(key):
            groups[our_name(key, causal=causal)].append(state[key])

    result: dict[str, Tensor] = {}
    for name, (value, *others) in groups.items():
        if name.endswith("classifier.linear.bias"):
            value = sum(others, value)
        elif others:
            value = torch.cat([value, *others], dim=int(name.endswith("classifier.linear.weight")))

        if _ROW_PER_CLASS.search(name):
            value = value.roll(-1, dims=0)
        elif name.endswith("decoder.words.weight"):  # the start token, the background, the classes
            value = torch.cat([value[2:], value[:1]])
        elif "box_predictor.bbox_pred" in name:
            value = value[4:]
        elif name.endswith("frequency_bias.bias"):
            value = value.unflatten(0, (round(len(value) ** 0.5), -1))[1:, 1:]
        elif name.endswith("scorer.prior"):
            value = value.view(round(value.numel() ** 0.5), -1).roll((-1, -1), dims=(0, 1))
        elif re.search(r"\.linear[12]\.weight$", name):  # 1x1 convolutions
            value = value.squeeze(2)
        elif penet and "embedding.roles" in name:  # PE-Net has the object's half first
            value = value.roll(len(value) // 2, dims=0)
        elif name.endswith("decoder.from_input.weight"):  # its last columns read the previous label
            width = groups[name.replace("from_input", "words")][0].shape[1]
            value, result[name.replace("from_input", "from_word")] = (
                value[:, :-width],
                value[:, -width:],
            )
        result[name] = value
    return result
