"""From a bundle and a photo to a scene graph."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike

from sgg_d2.checkpoint import load_bundle, ready
from sgg_d2.checkpoint.bundle import CONFIG, MANIFEST
from sgg_d2.checkpoint.weights import fingerprint
from sgg_d2.data.mapper import View, image_input
from sgg_d2.engine.checks import MAX_BALANCE
from sgg_d2.engine.given import GivenObjects, Photo, as_rgb
from sgg_d2.engine.hub_detector import HubDetector
from sgg_d2.engine.naming import NamedModel
from sgg_d2.engine.photo_graph import PhotoGraph, preview_of
from sgg_d2.engine.streaming import default_batch_size, in_batches
from sgg_d2.errors import InputError, abridged
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling.inclusive import extent

_LOADING = Lock()  # photos are prepared in threads, of which only one must load the detector


class SceneGraphPredictor:
    """Loads a model once, and turns photos into graphs.

    Example::

        predictor = SceneGraphPredictor()  # the ready model, or SceneGraphPredictor("run/model")
        predictor("photo.jpg").triples()  # [("man", "riding", "horse"), ...]
    """

    def __init__(
        self,
        model: str | PathLike | None = None,
        *,
        precision: str = "auto",
        top_k: int | None = 100,
        device: str | None = None,
        compile: bool = False,
        detector: str | PathLike | None = None,
        predicates: Sequence[str] | None = None,
        text_encoder: str | None = None,
        balance: float | None = None,
        keep_pairs: int | None = None,
    ):
        """
        Args:
            model: a bundle; by default, the ready model.
            precision: "fp32", "bf16", or "auto" for bf16 where the hardware computes it.
            top_k: how many relations to keep, or None for every ordered pair.
            device: by default CUDA, if there is one.
            compile: use torch.compile, which makes the first photos of each shape far slower.
            detector: a Hugging Face name or folder, to find and name the objects that aren't given.
            predicates: the only ones to choose among; free text, for a model that reads it.
            text_encoder: where to find the one that reads new names, if not by the bundle's name.
            balance: from 0 for the likeliest predicates to 1 for the most informative.
            keep_pairs: how many its pair filter lets through, or 0 for all. By default both of
                these are the bundle's.
        """
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be positive or None, not {top_k}.")
        folder = ready.find_bundle(model)
        self.names = NamedModel(*load_bundle(folder, device), text_encoder)
        if self.names.model.relation_head is None:
            raise InputError(
                f"{model} is a detector alone. Train a relation head on it, as MODEL.WEIGHTS."
            )
        described = [zlib.crc32((folder / name).read_bytes()) for name in (MANIFEST, CONFIG)]
        self._bundle = fingerprint(self.names.model), *described
        self._predicates = self.names.vocabulary.predicates
        if predicates is not None:
            self._predicates = self.names.choose_predicates(predicates)
        self.model, self.cfg = self.names.model, self.names.cfg
        self._set_dials(balance, keep_pairs)
        self.model.specialize(precision)
        if compile:
            self.model.backbone.compile()
        self.detector_name = detector or (ready.DETECTOR if folder == ready.BUNDLE else None)
        self.task: str = self.model.task
        self.top_k = top_k
        self.view = View.for_test(self.cfg)

    def _set_dials(self, balance: float | None, keep_pairs: int | None) -> None:
        head, relation = self.model.relation_head, self.cfg.MODEL.RELATION
        amount = relation.BALANCE if balance is None else balance
        if not 0 <= amount <= MAX_BALANCE:
            raise InputError(f"the balance is from 0 to {MAX_BALANCE}, not {amount}.")
        if amount and not relation.PREDICATE_COUNTS:
            raise InputError(
                "a balance needs the predicates' training counts, which this model lacks. "
                "`sgg-d2 tune --set balance` adds them from its dataset."
            )
        head.balance.amount = amount
        if keep_pairs is not None and (keep_pairs < 0 or (keep_pairs and not head.pair_filter)):
            raise InputError(
                f"keeping {keep_pairs} pairs takes a positive number, and a model trained with "
                "+pair_filter."
            )
        if keep_pairs is not None and head.pair_filter:
            head.pair_filter.keep = keep_pairs

    @property
    def vocabulary(self) -> Vocabulary:
        """The names behind the graphs' indices. New labels are added at the end."""
        return Vocabulary(self.names.vocabulary.objects, self._predicates)

    def identity(self) -> list[Any]:
        """Return what tells its graphs from another's, whatever the precision and the device."""
        detector = fingerprint(self.detector.network) if "detector" in vars(self) else None
        head = self.model.relation_head
        dials = float(head.balance.amount), head.pair_filter and head.pair_filter.keep
        return [self._bundle, detector, self._predicates, dials, self.top_k]

    @cached_property
    def detector(self) -> HubDetector:
        """The Hugging Face detector, which is loaded only once objects are to be found or named."""
        detector = HubDetector.load(str(self.detector_name), bf16=self.model.precision == "bf16")
        known, found = self.vocabulary.object_index, detector.names
        if any(name not in known for name in found) and "objects" not in self.names.open_kinds:
            found = [name for name in found if name in known]
        if not found:
            raise InputError(
                f"{self.detector_name} finds {abridged(detector.names, 4)}, none of which is among "
                f"this model's {abridged(self.vocabulary.objects, 4)}. Use another detector."
            )
        detector.number(dict(zip(found, self.names.class_indices(found).tolist(), strict=True)))
        return detector.to(self.model.device)

    def check_task(self, task: str) -> None:
        """Refuse a task that it lacks a part for, or load the detector that the task needs."""
        if self.detector_name and task != "predcls":
            _ = self.detector
        else:
            self.model.check_task(task)

    def __call__(
        self,
        image: Photo,
        boxes: ArrayLike | Boxes | Instances | None = None,
        labels: Sequence[str] | ArrayLike | None = None,
        scores: ArrayLike | None = None,
        *,
        class_names: Sequence[str] | None = None,
    ) -> PhotoGraph:
        """Detect objects, or use the given ones, and rank their relations.

        Args:
            image: a path, a PIL image, or an (H, W, 3) uint8 BGR array as OpenCV reads it.
            boxes: (N, 4) corners in the upright image's pixels, which come back unchanged; or a
                detectron2 detector's `Instances`, with their classes and scores.
            labels: the boxes' N class names. Without them, the model names the boxes.
            scores: how sure each label is, from 0 to 1. They enter the relations' scores.
            class_names: the names behind labels that are indices.
        """
        return self.run([self.prepare(image, boxes, labels, scores, class_names=class_names)])[0]

    def stream(self, images: Iterable[Any], batch_size: int | None = None) -> Iterator[PhotoGraph]:
        """Yield the graph of each image, or of each (image, boxes, labels, scores), in order.

        On a GPU this is faster than one call each. Only rounding can differ.

        Args:
            batch_size: how many run together; by default 8 on a GPU and 1 on a CPU.
        """
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be positive or None, not {batch_size}.")
        if isinstance(images, str | PathLike):
            raise InputError(f"stream takes several images, not {images!r}. Put it in a list.")
        size = batch_size or default_batch_size(self.model.device)
        for batch in in_batches(lambda each: self.prepare(*each), map(_snapshot, images), size):
            yield from self.run(batch)

    def prepare(
        self,
        image: Photo,
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        *,
        class_names: Sequence[str] | None = None,
        preview: bool = True,
    ) -> dict[str, Any]:
        """Do the part of a call that needs no model: read, check and resize."""
        rgb = as_rgb(image)
        given = GivenObjects.checked(rgb.shape[:2], boxes, labels, scores, class_names)
        inputs = image_input(rgb, self.view, given.boxes)
        if given.labels is not None:
            inputs["names"] = given.labels
            if given.scores is not None:
                inputs["scores"] = torch.tensor(given.scores, dtype=torch.float32)
        elif self.detector_name:
            with _LOADING:
                view = self.detector.view
            inputs["detector_image"] = view.pixels(rgb)
        if self.model.device.type == "cuda":
            with torch.cuda.device(self.model.device):
                inputs["image"] = inputs["image"].pin_memory()
        return inputs | {
            "file_name": Path(image).name if isinstance(image, str | PathLike) else None,
            "preview": preview_of(rgb) if preview else b"",
        }

    def run(self, prepared: list[dict[str, Any]]) -> list[PhotoGraph]:
        graphs, prepared = [], [self.with_objects(inputs) for inputs in prepared]
        for inputs, output in zip(prepared, self.model(prepared), strict=True):
            graph = output["scene_graph"]
            best = torch.arange(len(graph))[: self.top_k]  # a slice would hold every row
            graph = graph.select_relations(best).to("cpu")
            if not (graph.predicate_scores.sum() + graph.instances.scores.sum()).isfinite():
                raise InputError("this model's scores are NaN: its training diverged.")
            graph = replace(graph, vocabulary=self.vocabulary, file_name=inputs["file_name"])
            graphs.append(PhotoGraph.of(graph, inputs["preview"]))
        return graphs

    def with_objects(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Return the model's input: number the labels, or let the detector supply objects."""
        if "names" in inputs:
            return inputs | {"labels": self.names.class_indices(inputs["names"])}
        if "detector_image" not in inputs:
            return inputs
        image = inputs["detector_image"].to(self.model.device)
        limits = extent((inputs["height"], inputs["width"]))
        if "boxes" in inputs:
            boxes = inputs["boxes"]
            labels, scores = self.detector.name(image, (boxes / limits).float().to(image.device))
        else:
            boxes, labels, scores = self.detector(image)
            boxes = boxes.cpu() * limits
        return inputs | {"boxes": boxes, "labels": labels, "scores": scores}


def _snapshot(item: Any) -> tuple:
    """Copy what a video reader may overwrite while the item waits to be prepared."""
    image, *given = item if isinstance(item, tuple) else (item,)
    if not isinstance(image, str | PathLike):
        image = as_rgb(image)[:, :, ::-1].copy()
    return image, *(x.detach().clone() if torch.is_tensor(x) else deepcopy(x) for x in given)
