"""Predicate heads. An embedding makes one vector of a pair, and a classifier scores it."""

from sgg_d2.modeling.heads.base import (
    CLASSIFIERS,
    EMBEDDINGS,
    Classifier,
    Embedding,
    VectorClassifier,
)
from sgg_d2.modeling.heads.causal import CausalClassifier, CausalEmbedding
from sgg_d2.modeling.heads.gated import GatedEmbedding
from sgg_d2.modeling.heads.hp import HierarchicalPrompts
from sgg_d2.modeling.heads.linear import LinearClassifier
from sgg_d2.modeling.heads.penet import PENetEmbedding
from sgg_d2.modeling.heads.prototypes import PrototypeClassifier

__all__ = [
    "CLASSIFIERS",
    "EMBEDDINGS",
    "CausalClassifier",
    "CausalEmbedding",
    "Classifier",
    "Embedding",
    "GatedEmbedding",
    "HierarchicalPrompts",
    "LinearClassifier",
    "PENetEmbedding",
    "PrototypeClassifier",
    "VectorClassifier",
]
