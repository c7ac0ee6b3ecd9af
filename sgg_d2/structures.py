"""The scene graph that models return."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from sgg_d2.errors import check_version
from sgg_d2.formats import graph_files, predictions
from sgg_d2.highlights import choose_relations, sure_objects
from sgg_d2.labels import Vocabulary, clean_name

if TYPE_CHECKING:
    import networkx

NO_ID = -1  # of an object that is too unsure to be tracked
_PLACE = ("image_id", "file_name", "frame", "time")
LONE_OBJECTS = 5  # shown of a graph without relations


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """One image's N objects and P ranked relations, best first and one per ordered pair.

    Attributes:
        instances: `pred_boxes`, `pred_classes` and `scores`. Boxes that the caller gave are also
            kept in float64, as `given_boxes`. In a video, each object has one of `ids`.
        pairs: (P, 2) subject and object indices into `instances`.
        predicates: (P,) each pair's predicate, never the background.
        scores: (P,) subject score × object score × the predicate's probability.
        predicate_scores: (P, R) each pair's whole distribution, background first.
        vocabulary: the names. Models deal in indices; the predictor adds them.
        relation_nms: the kind that chose the predicates and scores, if any.
        frame: in a video, the picture's number; `time` is its seconds from the start.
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
    frame: int | None = None
    time: float | None = None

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
    def ids(self) -> list[int | None]:
        """The N objects' lasting ids in a video, or None for those that have none."""
        ids = (
            self.instances.ids.tolist()
            if self.instances.has("ids")
            else [NO_ID] * len(self.instances)
        )
        return [None if id_ == NO_ID else id_ for id_ in ids]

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

    def highlights(self, limit: int = 6) -> Self:
        """Keep the few relations worth reading, and their objects or, failing any, the best."""
        graph = self.to("cpu")
        is_sure = sure_objects(graph.boxes, graph.instances.scores.numpy())
        graph = graph.select_objects(torch.from_numpy(is_sure))
        rows = torch.column_stack([graph.pairs, graph.predicates]).numpy()
        classes = graph.instances.pred_classes.numpy()
        related = graph.predicate_scores[:, 1:].sum(dim=1).numpy()
        chosen = choose_relations(rows, graph.scores.numpy(), related, classes, limit)
        graph = graph.select_relations(torch.tensor(chosen, dtype=torch.int64))
        best = graph.instances.scores.argsort(descending=True, stable=True)[:LONE_OBJECTS]
        shown = graph.pairs if chosen else best
        return graph.select_objects(torch.isin(torch.arange(len(classes)), shown))

    def describe(self) -> list[str]:
        """Return a line for each relation, such as "person 2 riding horse"."""
        names = graph_files.node_names(self.to_dict())
        rows = zip(
            self.pairs.tolist(), map(graph_files.printable, self.predicate_names), strict=True
        )
        return [f"{names[subject]}  {name}  {names[object_]}" for (subject, object_), name in rows]

    def to_networkx(self) -> "networkx.DiGraph":
        """Return a graph whose nodes are the objects' indices, with the fields of the record."""
        return graph_files.to_networkx(self.to_dict())

    def to_dot(self) -> str:
        return graph_files.to_graphviz(self.to_dict()).source

    def to_svg(self) -> str:
        """Return the node-link graph, laid out by Graphviz."""
        return graph_files.to_svg(self.to_dict())

    def to(self, device: torch.device | str) -> Self:
        fields = ("instances", "pairs", "predicates", "scores", "predicate_scores")
        return replace(self, **{name: getattr(self, name).to(device) for name in fields})

    def to_dict(self, *, scores: bool = False) -> dict[str, Any]:
        """Return the prediction record; with `scores`, each pair's whole distribution too."""
        height, width = self.instances.image_size
        record = {key: value for key in _PLACE if (value := getattr(self, key)) is not None}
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
        for item, id_ in zip(record["objects"], self.ids, strict=True):
            item |= {} if id_ is None else {"id": id_}
        if self.relation_nms != "none":
            record["relation_nms"] = self.relation_nms
        if scores:
            record["predicates"] = list(self._names.predicates)
            for row, values in zip(
                record["relations"], self.predicate_scores.tolist(), strict=True
            ):
                row["predicate_scores"] = values
        return record | {"format_version": predictions.FORMAT_VERSION}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        """Read a record back. Without `predicate_scores`, only a pair's own predicate has one."""
        check_version(record.get("format_version", 1), predictions.FORMAT_VERSION, "this record")
        objects, rows = record["objects"], record["relations"]
        labels, predicates = (
            [clean_name(x["label"]) for x in objects],
            [clean_name(x["predicate"]) for x in rows],
        )
        names = Vocabulary.of(labels, [*record.get("predicates", ()), *predicates])
        boxes = torch.tensor([x["box"] for x in objects], dtype=torch.float64).view(-1, 4)
        instances = Instances(
            (record["height"], record["width"]),
            pred_boxes=Boxes(boxes),
            given_boxes=boxes,
            pred_classes=torch.tensor([names.object_index[x] for x in labels], dtype=torch.int64),
            scores=torch.tensor([float(x.get("score", 1)) for x in objects]),
            ids=torch.tensor([x.get("id", NO_ID) for x in objects], dtype=torch.int64),
        )
        named = zip(rows, predicates, strict=True)
        triples = [(x["subject"], x["object"], names.predicate_index[name]) for x, name in named]
        pairs, chosen = torch.tensor(triples, dtype=torch.int64).view(-1, 3).split(2, dim=1)
        scores = torch.tensor([float(x["score"]) for x in rows])
        probs = torch.zeros(len(rows), len(names.predicates))
        if rows and "predicate_scores" in rows[0]:
            probs = torch.tensor([x["predicate_scores"] for x in rows])
        else:
            ends = instances.scores[pairs].prod(dim=1)
            probs.scatter_(1, chosen, (scores / ends).nan_to_num()[:, None])
        place = {key: record[key] for key in (*_PLACE, "relation_nms") if key in record}
        return cls(instances, pairs, chosen[:, 0], scores, probs, names, **place)
