"""The two halves of a predicate head. N objects, P pairs, R predicates, D width."""

import copy
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from torch import Tensor, nn

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import ContextOutput
from sgg_d2.registry import Parts


class Embedding(nn.Module):
    """Makes one vector of each pair. Built as `cls(cfg, context_dim, union_dim)`."""

    output_dim: int

    @classmethod
    def from_config(cls, cfg: CfgNode, context_dim: int, union_dim: int) -> dict:
        hidden_dim = cfg.MODEL.RELATION.CONTEXT.HIDDEN_DIM
        return {"context_dim": context_dim, "hidden_dim": hidden_dim, "union_dim": union_dim}

    def prepare(self, context: ContextOutput, batch: RelationBatch) -> Any:
        """Do the work that depends on one object only, and return it for :meth:`forward`."""
        raise NotImplementedError

    def forward(self, prepared: Any, pairs: Tensor, union: Tensor) -> Tensor:
        """Return (P, D) embeddings of (P, 2) object indices with their (P, U) union features."""
        raise NotImplementedError


class Classifier(nn.Module):
    """Scores pair embeddings. Built as `cls(cfg, input_dim)`."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return {"input_dim": input_dim, "num_predicates": cfg.MODEL.RELATION.NUM_PREDICATES + 1}

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return (P, R) logits, background first. P may be zero, and rows must be independent."""
        raise NotImplementedError

    def score(self, embeddings: Tensor, classes: Tensor) -> Tensor:
        """As :meth:`forward`, for a classifier that also reads the pairs' (P, 2) classes."""
        return self(embeddings)

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """Return the logits for the predicate loss, and any losses of the classifier's own.

        Without logits, there is no predicate loss.

        Args:
            triplets: (P, 3) true subject class, object class and predicate.
        """
        return self(embeddings), {}

    def expert(self) -> "Classifier":
        """Return another classifier, which GCL trains beside this one on fewer classes."""
        return copy.deepcopy(self)

    def expert_logits(self, embeddings: Tensor, triplets: Tensor, scope: Tensor) -> Tensor:
        """Return (P, R) training logits, of which only the (R,) `scope`'s columns are read."""
        logits, _ = self.forward_train(embeddings, triplets)
        assert logits is not None
        return logits


class VectorClassifier(Classifier):
    """A classifier whose class vectors are costly to compute but constant at test time.

    They are recomputed on first use after a training step, and saved with the weights, so a saved
    model needs nothing that went into them.
    """

    vectors: Tensor

    def __init__(self, *shape: int):
        super().__init__()
        self.register_buffer("vectors", torch.zeros(shape))
        self.stale = True  # subclasses set this whenever they train

    def compute_vectors(self) -> Tensor:
        raise NotImplementedError

    def class_vectors(self) -> Tensor:
        if self.stale:
            no_autocast = torch.autocast(self.vectors.device.type, enabled=False)
            with torch.no_grad(), no_autocast, inference_context(self):
                self.vectors.copy_(self.compute_vectors())
            self.stale = False
        return self.vectors

    def _save_to_state_dict(self, *args: Any) -> None:
        self.class_vectors()
        super()._save_to_state_dict(*args)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        self.stale = f"{prefix}vectors" not in state


EMBEDDINGS: Parts[Embedding] = Parts("EMBEDDING")
CLASSIFIERS: Parts[Classifier] = Parts("CLASSIFIER")
