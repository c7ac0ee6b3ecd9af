"""Predicate heads. An embedding makes one vector of a pair, and a classifier scores it."""

from sgg_d2.modeling.heads.additive import AdditiveEmbedding
from sgg_d2.modeling.heads.base import (
    CLASSIFIERS,
    EMBEDDINGS,
    Classifier,
    Embedding,
    VectorClassifier,
)
from sgg_d2.modeling.heads.causal import CausalClassifier, CausalEmbedding
from sgg_d2.modeling.heads.gated import GatedEmbedding
from sgg_d2.modeling.heads.hfc import HierarchicalLinear
from sgg_d2.modeling.heads.hierarchy import HierarchicalClassifier
from sgg_d2.modeling.heads.hp import HierarchicalPrompts
from sgg_d2.modeling.heads.linear import LinearClassifier
from sgg_d2.modeling.heads.penet import PENetEmbedding
from sgg_d2.modeling.heads.prototypes import PrototypeClassifier
from sgg_d2.modeling.heads.text import ResidualEmbedding, TextClassifier

__all__ = [
    "CLASSIFIERS",
    "EMBEDDINGS",
    "AdditiveEmbedding",
    "CausalClassifier",
    "CausalEmbedding",
    "Classifier",
    "Embedding",
    "GatedEmbedding",
    "HierarchicalClassifier",
    "HierarchicalLinear",
    "HierarchicalPrompts",
    "LinearClassifier",
    "PENetEmbedding",
    "PrototypeClassifier",
    "ResidualEmbedding",
    "TextClassifier",
    "VectorClassifier",
]
