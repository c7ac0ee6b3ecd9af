"""Small layers that several parts share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.priors import Priors
from sgg_d2.precision import in_float32

INITIAL_LOG_SCALE = math.log(1 / 0.07)  # CLIP's temperature, which both papers start from
MASKED = -1e4  # a logit whose softmax and sigmoid are zero, and which keeps every loss finite


def mlp(input_dim: int, hidden_dim: int, output_dim: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(hidden_dim, output_dim),
    )


def dense(input_dim: int, output_dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_dim, output_dim), nn.ReLU())


def join_roles(roles: Tensor, pairs: Tensor) -> Tensor:
    """Join the first half of each pair's subject's row to the second half of its object's."""
    subjects, objects = roles.chunk(2, dim=1)
    return torch.cat([subjects[pairs[:, 0]], objects[pairs[:, 1]]], dim=1)


def sum_roles(roles: Tensor, pairs: Tensor) -> Tensor:
    """As :func:`join_roles`, but add the two halves."""
    subjects, objects = roles.chunk(2, dim=1)
    return subjects.index_select(0, pairs[:, 0]) + objects.index_select(0, pairs[:, 1])


def xavier_linear(input_dim: int, output_dim: int) -> nn.Linear:
    linear = nn.Linear(input_dim, output_dim)
    nn.init.xavier_normal_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


@in_float32
def scaled_cosine(first: Tensor, second: Tensor, log_scale: Tensor) -> Tensor:
    """Return exp(log_scale) times the (A, B) cosines of (A, D) and (B, D) rows."""
    return F.normalize(first, dim=-1) @ F.normalize(second, dim=-1).T * log_scale.exp()


class ResidualBlock(nn.Sequential):
    """x + MLP(LayerNorm(x))."""

    def __init__(self, dim: int, dropout: float):
        layers = nn.Linear(dim, dim), nn.GELU(), nn.Dropout(dropout), nn.Linear(dim, dim)
        super().__init__(nn.LayerNorm(dim), *layers)

    def forward(self, rows: Tensor) -> Tensor:
        return rows + super().forward(rows)


class BatchNorm(nn.BatchNorm1d):
    """BatchNorm over (N, D) rows that uses its running statistics when N is too small for any."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return F.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class ObjectEmbedding(nn.Embedding):
    """A trainable word vector per object class, and a random last row for the background."""

    def __init__(self, num_classes: int, dim: int):
        super().__init__(num_classes + 1, dim)

    def initialize(self, priors: Priors) -> None:
        names = priors.statistics.vocabulary.objects
        vectors = priors.language.word_vectors(names, self.embedding_dim, are_predicates=False)
        self.weight[:-1] = vectors


class PredicateEmbedding(nn.Embedding):
    """A trainable word vector per predicate, after a random first row for the background."""

    def initialize(self, priors: Priors) -> None:
        names = priors.classes.names[1:]
        vectors = priors.language.word_vectors(names, self.embedding_dim, are_predicates=True)
        self.weight[1:] = vectors


class BoxEncoder(nn.Sequential):
    """Embed `geometry.box_code`, with BatchNorm between the layers or else ReLU and dropout."""

    output_dim = 128

    def __init__(self, bn_momentum: float | None = None, dropout: float = 0.0):
        super().__init__(
            nn.Linear(9, 32),
            nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
            if bn_momentum is None
            else BatchNorm(32, momentum=bn_momentum),
            nn.Linear(32, self.output_dim),
            nn.ReLU(),
            nn.Dropout(dropout),
        )

    @in_float32
    def forward(self, code: Tensor) -> Tensor:
        return super().forward(code)


class RunningMean(nn.Module):
    """Passes (N, D) rows on, and in training follows their mean, which TDE puts in their place."""

    mean: Tensor
    momentum = 0.0005

    def __init__(self, dim: int):
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))

    def forward(self, rows: Tensor) -> Tensor:
        if self.training and len(rows):
            self.mean.lerp_(rows.detach().float().mean(dim=0), self.momentum)
        return rows

    def imagine(self, rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor | None:
        """Follow the rows; at test time, return what `function` would make of average ones."""
        self(rows)
        return None if self.training else function(self.mean.expand_as(rows))
