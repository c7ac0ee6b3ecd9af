"""The scene graph that models return."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from detectron2.structures import Instances
from torch import Tensor

from sgg_d2.labels import Vocabulary


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """One image's N objects and P ranked relations, best first and one per ordered pair.

    Attributes:
        instances: `pred_boxes`, `pred_classes` and `scores`. Boxes that the caller gave are also
            kept in float64, as `given_boxes`.
        pairs: (P, 2) subject and object indices into `instances`.
        predicates: (P,) each pair's predicate, never the background.
        scores: (P,) subject score × object score × the predicate's probability.
        predicate_scores: (P, R) each pair's whole distribution, background first.
        vocabulary: the names. Models deal in indices; the predictor adds them.
        relation_nms: the kind that chose the predicates and scores, if any.
    """

    instances: Instances
    pairs: Tensor
    predicates: Tensor
    scores: Tensor
    predicate_scores: Tensor
    vocabulary: Vocabulary | None = None
    file_name: str | None = None
    image_id: int | str | None = None
    relation_nms: str = "none"

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) float64 corners."""
        given = self.instances.has("given_boxes")
        boxes = self.instances.given_boxes if given else self.instances.pred_boxes.tensor
        return boxes.cpu().double().numpy()

    @property
    def labels(self) -> list[str]:
        """The N objects' class names."""
        return [self._names.objects[index] for index in self.instances.pred_classes.tolist()]

    @property
    def predicate_names(self) -> list[str]:
        """The P relations' predicate names."""
        return [self._names.predicates[index] for index in self.predicates.tolist()]

    @property
    def _names(self) -> Vocabulary:
        if self.vocabulary is None:
            raise ValueError("this graph has no names: use dataclasses.replace(vocabulary=...)")
        return self.vocabulary

    def triples(self) -> list[tuple[str, str, str]]:
        """Return (subject, predicate, object) names, best first."""
        labels = self.labels
        rows = zip(self.pairs.tolist(), self.predicate_names, strict=True)
        return [(labels[subject], name, labels[object_]) for (subject, object_), name in rows]

    def select_relations(self, keep: Tensor | slice) -> Self:
        """Keep the relations that a mask, indices or a slice choose, and every object."""
        return replace(
            self,
            pairs=self.pairs[keep],
            predicates=self.predicates[keep],
            scores=self.scores[keep],
            predicate_scores=self.predicate_scores[keep],
        )

    def select_objects(self, keep: Tensor) -> Self:
        """Keep the objects that an (N,) mask chooses, and the relations among them."""
        kept = self.select_relations(keep[self.pairs].all(dim=1))
        new_index = keep.cumsum(0) - 1
        return replace(kept, instances=self.instances[keep], pairs=new_index[kept.pairs])

    def to(self, device: torch.device | str) -> Self:
        fields = ("instances", "pairs", "predicates", "scores", "predicate_scores")
        return replace(self, **{name: getattr(self, name).to(device) for name in fields})

    def to_dict(self, *, scores: bool = False) -> dict[str, Any]:
        """Return the prediction record; with `scores`, each pair's whole distribution too."""
        height, width = self.instances.image_size
        source = {"image_id": self.image_id, "file_name": self.file_name}
        record: dict[str, Any] = {key: value for key, value in source.items() if value is not None}
        objects = zip(self.boxes.tolist(), self.labels, self.instances.scores.tolist(), strict=True)
        rows = zip(self.pairs.tolist(), self.predicate_names, self.scores.tolist(), strict=True)
        record |= {
            "width": width,
            "height": height,
            "objects": [{"box": box, "label": name, "score": p} for box, name, p in objects],
            "relations": [
                {"subject": subject, "object": object_, "predicate": name, "score": score}
                for (subject, object_), name, score in rows
            ],
        }
        if self.relation_nms != "none":
            record["relation_nms"] = self.relation_nms
        if scores:
            record["predicates"] = list(self._names.predicates)
            for row, values in zip(
                record["relations"], self.predicate_scores.tolist(), strict=True
            ):
                row["predicate_scores"] = values
        return record
