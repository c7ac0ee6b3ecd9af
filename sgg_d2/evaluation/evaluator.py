"""The metrics as a detectron2 evaluator."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from sgg_d2.catalog import labels_of, statistics_of, vocabulary_of
from sgg_d2.errors import InputError
from sgg_d2.evaluation.matching import Prediction, ranked_rows
from sgg_d2.evaluation.open_images import PROTOCOLS
from sgg_d2.labels import ImageLabels
from sgg_d2.registry import Parts
from sgg_d2.statistics import HEAD_FRACTION
from sgg_d2.structures import SceneGraph

# Plug-ins that TEST.EVALUATORS can name. Built as `cls(cfg, dataset_name)`.
EVALUATORS: Parts[DatasetEvaluator] = Parts("EVALUATOR")


class SceneGraphEvaluator(DatasetEvaluator):
    """Scores each output's `scene_graph` against a registered dataset, keeping only sums.

    :meth:`evaluate` returns `{"scene_graph": {metric: percentage}}`, as detectron2's hooks want
    it. The whole result, with its protocol and per-predicate recalls, is then in `self.report`.
    Zero-shot, head and tail recall need the metadata to name its `train_datasets`.
    """

    def __init__(
        self,
        dataset_name: str,
        task: str,
        *,
        protocol: str = "vg",
        head_fraction: float = HEAD_FRACTION,
        zero_shot_file: Path | str | None = None,
    ):
        vocabulary, metadata = vocabulary_of(dataset_name), MetadataCatalog.get(dataset_name)
        train_datasets = metadata.get("train_datasets")
        self.split = metadata.get("split", dataset_name)
        self.truth = {image.image_id: image for image in labels_of(dataset_name)}
        self._fresh = PROTOCOLS[protocol](
            task,
            vocabulary,
            statistics=statistics_of(train_datasets) if train_datasets else None,
            listed_predicates=metadata.get("listed_predicates"),
            head_fraction=head_fraction,
            zero_shot_file=Path(zero_shot_file) if zero_shot_file else None,
        )
        self.reset()

    def reset(self) -> None:
        self.metrics = copy.deepcopy(self._fresh)
        self.scored: list[int | str] = []
        self.report: dict[str, Any] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            if (truth := self.truth.get(image["image_id"])) is None:
                raise InputError(f"{self.split} has no image {image['image_id']!r}.")
            prediction = to_prediction(graph := output["scene_graph"])
            if cause := self._fault(graph, prediction, truth):
                raise InputError(f"the graph of {truth.file_name} can't be scored: {cause}.")
            self.add(prediction, truth)

    def _fault(self, graph: SceneGraph, prediction: Prediction, truth: ImageLabels) -> str | None:
        names, count = self.metrics.vocabulary, len(prediction.boxes)
        numbers = graph.scores, graph.predicate_scores, graph.instances.scores
        if not (all(x.sum().isfinite() for x in numbers) and np.isfinite(prediction.boxes).all()):
            return "it has NaN or infinite values, as after training has diverged"
        if graph.vocabulary not in (None, names):
            return "its names are not the dataset's. Register that with the graph's vocabulary"
        limits = [count, count, len(names.predicates)]
        if ((prediction.relations < 0) | (prediction.relations >= limits)).any():
            return f"a relation is outside its {count} objects, or the dataset's predicates"
        if ((prediction.classes < 0) | (prediction.classes >= len(names.objects))).any():
            return f"a class is outside the dataset's {len(names.objects)}"
        if len(graph) and graph.predicate_scores.shape[1] != limits[2]:
            return f"its predicate_scores are not of the dataset's {limits[2]} predicates"
        if self.metrics.task != "sgdet" and count not in (0, len(truth.boxes)):
            return f"{self.metrics.task} needs the {len(truth.boxes)} annotated objects"
        return None

    def add(self, prediction: Prediction, truth: ImageLabels) -> None:
        self.metrics.add(prediction, truth)
        self.scored.append(truth.image_id)

    def evaluate(self) -> dict[str, dict[str, float]]:
        ranks = comm.gather((self.metrics, self.scored))
        if not comm.is_main_process():
            return {}
        total, scored = copy.deepcopy(self._fresh), []
        for metrics, image_ids in ranks:
            total.merge(metrics)
            scored += image_ids
        if len(set(scored)) < len(scored):
            raise InputError("an image was scored twice: use a sampler that does not pad ranks.")
        for image_id in self.truth.keys() - set(scored):
            total.add_missing(self.truth[image_id])
        self.report = total.report(self.split)
        return {"scene_graph": {k: v for k, v in self.report.items() if isinstance(v, float)}}


def to_prediction(graph: SceneGraph) -> Prediction:
    graph = graph.to("cpu")
    rows = ranked_rows(graph.pairs.numpy(), graph.scores.double().numpy())
    if len(rows) < len(graph) or (np.diff(rows) < 0).any():
        graph = graph.select_relations(torch.from_numpy(rows))
    return Prediction(
        boxes=graph.boxes,
        classes=graph.instances.pred_classes.numpy(),
        scores=graph.instances.scores.double().numpy(),
        relations=np.column_stack([graph.pairs.numpy(), graph.predicates.numpy()]),
        predicate_scores=graph.predicate_scores.numpy(),
        relation_nms=graph.relation_nms,
    )
