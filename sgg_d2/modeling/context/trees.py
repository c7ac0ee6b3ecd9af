"""Binary trees over a batch's objects, and LSTMs that run along them a level at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Forest:
    """One tree per image, over N objects. Index N stands for "no such node".

    Attributes:
        parents, left, right: (N,) each node's neighbours.
        levels: the nodes at each depth, roots first.
    """

    parents: Tensor
    left: Tensor
    right: Tensor
    levels: list[Tensor]

    @classmethod
    def spanning(cls, scores: list[Tensor]) -> Self:
        """Build each image's maximum spanning tree of (n, n) scores, by Prim's method.

        It is stored in binary form: a node's first child is left, and its next sibling right.
        """
        total, start = sum(map(len, scores)), 0
        parents, left, right = np.full((3, total), total)
        depths = np.zeros(total, int)
        for matrix in (image.detach().float().cpu().numpy() for image in scores if len(image)):
            joined, last_child = [int(matrix.mean(axis=1).argmax())], dict[int, int]()
            while len(joined) < len(matrix):
                offers = matrix[joined]
                offers[:, joined] = -np.inf
                row, child = divmod(int(offers.argmax()), len(matrix))
                owner, node = joined[row], start + child
                above = last_child.get(owner, start + owner)
                (right if owner in last_child else left)[above] = node
                parents[node], depths[node], last_child[owner] = above, depths[above] + 1, node
                joined.append(child)
            start += len(matrix)
        levels = [np.flatnonzero(depths == depth) for depth in range(depths.max(initial=0) + 1)]
        parts = [parents, left, right, *levels]  # sent together, since each copy is a wait
        joined_parts = torch.from_numpy(np.concatenate(parts)).to(scores[0].device)
        tensors = list(joined_parts.split([len(part) for part in parts]))
        return cls(tensors[0], tensors[1], tensors[2], tensors[3:])


class TreeLSTM(nn.Module):
    """A highway LSTM that reads a node's two children (bottom-up) or its parent (top-down)."""

    def __init__(self, input_dim: int, dim: int, *, bottom_up: bool):
        super().__init__()
        self.dim, self.bottom_up = dim, bottom_up
        neighbours = 2 if bottom_up else 1
        # Blocks: input, output, a forget gate per neighbour, candidate, and the highway gate.
        self.carry = nn.Linear(input_dim, dim)
        self.from_input = nn.Linear(input_dim, (4 + neighbours) * dim)
        self.from_states = nn.ModuleList(
            nn.Linear(dim, (4 + neighbours) * dim) for _ in range(neighbours)
        )
        with torch.no_grad():
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    for block in layer.weight.split(dim):
                        nn.init.orthogonal_(block)
                    layer.bias.zero_()
                    if layer in self.from_states:
                        layer.bias[2 * dim : (2 + neighbours) * dim] = 1 / neighbours

    def forward(
        self,
        inputs: Tensor,
        forest: Forest,
        hint: Callable[[Tensor, Tensor], Tensor] | None = None,
        keep: Tensor | None = None,
    ) -> Tensor:
        """Return (N, dim) states.

        Args:
            hint: from some nodes and all the states so far, more input for those nodes.
            keep: (N, dim) dropout masks.
        """
        states = memories = inputs.new_zeros(len(inputs) + 1, self.dim, dtype=torch.float32)
        links = [forest.left, forest.right] if self.bottom_up else [forest.parents]
        for nodes in forest.levels[:: -1 if self.bottom_up else 1]:
            rows = (
                inputs[nodes]
                if hint is None
                else torch.cat([inputs[nodes], hint(nodes, states)], 1)
            )
            gates = self.from_input(rows).float()
            for layer, link in zip(self.from_states, links, strict=True):
                gates = gates + layer(states[link[nodes]])
            enter, leave, *forgets, candidate, highway = gates.split(self.dim, dim=1)
            memory = enter.sigmoid() * candidate.tanh()
            for forget, link in zip(forgets, links, strict=True):
                memory = memory + forget.sigmoid() * memories[link[nodes]]
            output = leave.sigmoid() * memory.tanh()
            state = self.carry(rows).float().lerp(output, highway.sigmoid())
            states = states.index_put((nodes,), state if keep is None else state * keep[nodes])
            memories = memories.index_put((nodes,), memory)
        return states[:-1]


class BiTreeLSTM(nn.Module):
    def __init__(self, input_dim: int, dim: int):
        super().__init__()
        self.up = TreeLSTM(input_dim, dim // 2, bottom_up=True)
        self.down = TreeLSTM(input_dim, dim // 2, bottom_up=False)

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        return torch.cat([self.up(inputs, forest), self.down(inputs, forest)], dim=1)
