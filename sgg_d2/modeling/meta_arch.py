"""The whole model: find the objects with a frozen detector, then relate them."""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
)
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from sgg_d2.config import is_blind
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.kernels import fast_linear
from sgg_d2.labels import TASKS
from sgg_d2.modeling.backbone import Neck, NoBackbone, RelationEncoder
from sgg_d2.modeling.frozen import FoldedCopy, fold_norms, store_in_bf16
from sgg_d2.modeling.inclusive import InclusiveRPN, drop_norm_epsilon, grow
from sgg_d2.modeling.inference import rescale, resize_boxes
from sgg_d2.modeling.roi_heads import uses_box_head
from sgg_d2.precision import use_bf16, without_tf32
from sgg_d2.structures import SceneGraph

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class SceneGraphRCNN(GeneralizedRCNN):
    """A Faster R-CNN with a relation head, which is then the only part that trains.

    Each input dict has `image` (3, H, W), and the `height` and `width` of the original. Also:

    - in training, `instances` (`gt_boxes`, `gt_classes`) and `relations` (G, 3). The cached result
      of :meth:`frozen_outputs` may stand in for the image, as `frozen`;
    - in inference, `boxes` (N, 4) in the original's pixels, unless they are to be detected, and
      `labels` (N,), unless they are to be predicted, perhaps with `scores`. A model can always be
      given more than it was trained with.

    Inference returns `{"instances", "scene_graph"}` for each image.
    """

    @configurable
    def __init__(
        self,
        *,
        neck: Neck | None,
        task: str,
        precision: str,
        relation_encoder: RelationEncoder | None = None,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.neck = neck
        self.relation_encoder = relation_encoder
        self.folded = FoldedCopy()
        self.task = task
        self.precision = precision
        if self.relation_head is not None:
            self.requires_grad_(False)
            self.relation_head.requires_grad_(True)
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        task = cfg.MODEL.RELATION.TASK
        if task not in TASKS:
            raise unknown_name("MODEL.RELATION.TASK", task, TASKS)
        backbone = NoBackbone() if is_blind(cfg) else build_backbone(cfg)
        build_rpn = InclusiveRPN if cfg.MODEL.INCLUSIVE_BOXES else build_proposal_generator
        if cfg.MODEL.INCLUSIVE_BOXES:
            drop_norm_epsilon(backbone)
        shapes, neck = backbone.output_shape(), None
        if cfg.MODEL.NECK_ON and uses_box_head(cfg):
            neck = Neck(shapes, cfg.MODEL.FPN.IN_FEATURES, cfg.MODEL.FPN.OUT_CHANNELS)
            shapes = shapes | neck.output_shape
        detects = task == "sgdet" or not cfg.MODEL.RELATION_ON
        for part, is_built in (("ROI_HEADS", uses_box_head(cfg)), ("RPN", detects)):
            for name in cfg.MODEL[part].IN_FEATURES if is_built else []:
                if name not in (maps := shapes if neck is None else neck.output_shape):
                    raise unknown_name(f"MODEL.{part}.IN_FEATURES entry", name, maps)
        encoder = None
        if cfg.MODEL.RELATION_ON and cfg.MODEL.RELATION.ENCODER.NAME:
            encoder = RelationEncoder(cfg)
            shapes = shapes | encoder.output_shape
        return {
            "backbone": backbone,
            "relation_encoder": encoder,
            "neck": neck,
            "proposal_generator": build_rpn(cfg, shapes) if detects else None,
            "roi_heads": build_roi_heads(cfg, shapes),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "task": task,
            "precision": "auto" if cfg.SOLVER.AMP.ENABLED else "fp32",
        }

    @property
    def relation_head(self) -> Any:
        return self.roi_heads.relation_head

    def train(self, mode: bool = True) -> Self:
        if self.relation_head is None:
            return super().train(mode)
        super().train(False)  # a frozen BatchNorm must not follow the batches either
        self.training = mode
        self.relation_head.train(mode)
        return self

    @property
    def _dtype(self) -> torch.dtype:
        return torch.bfloat16 if use_bf16(self.precision, self.device) else torch.float32

    def autocast(self) -> AbstractContextManager:
        """Return the context that every pass runs in."""
        if self._dtype == torch.bfloat16:
            return torch.autocast(self.device.type, torch.bfloat16)
        if self.device.type == "cuda" and not self.training:
            return without_tf32()
        return fast_linear(self.device)

    def specialize(self, precision: str) -> None:
        """Rearrange the weights to predict in one precision. They can't then train or be saved."""
        self.precision = "bf16" if use_bf16(precision, self.device) else "fp32"
        fold_norms(self.backbone, self._dtype)
        head = self.relation_head
        if self.device.type == "cpu":
            head.regions.specialize(self._dtype)
        # Contexts keep some layers out of autocast, and so may a plug-in.
        parts = [self.roi_heads.box_head, head.regions, head.embedding, head.classifier]
        for part in parts if self._dtype == torch.bfloat16 else []:
            if type(part).__module__.startswith(("sgg_d2.", "detectron2.")):
                store_in_bf16(part)

    def forward(self, batched_inputs: Inputs) -> Any:
        if not self.training:
            return self.inference(batched_inputs)
        with self.autocast():
            targets = [x["instances"].to(self.device) for x in batched_inputs]
            if "frozen" in batched_inputs[0]:
                features, objects = self._thaw(batched_inputs)
            else:
                features, objects = self.perceive(batched_inputs, targets)
            if self.relation_head is None:
                return self._run_detector(features, [x.image_size for x in targets], targets)[1]
            annotations = ([x[key] for x in batched_inputs] for key in ("instances", "relations"))
            samples = self.relation_head.sample_pairs(objects, *annotations)
            sources = [x.get("source", 0) for x in batched_inputs]
            return self.relation_head.losses(features, objects, samples, sources)

    @torch.no_grad()
    def inference(self, batched_inputs: Inputs) -> list[dict[str, Any]]:
        """Run together the images that pad to one size, since more padding would change results."""
        step, groups = self.backbone.size_divisibility or 1, defaultdict(list)
        for index, x in enumerate(batched_inputs):
            groups[_task_of(x), *(-(-side // step) for side in x["image"].shape[1:])].append(index)
        outputs: dict[int, dict[str, Any]] = {}
        for group in groups.values():
            results = self._infer([batched_inputs[index] for index in group])
            outputs.update(zip(group, results, strict=True))
        return [outputs[index] for index in range(len(batched_inputs))]

    def _infer(self, batched_inputs: Inputs) -> list[dict[str, Any]]:
        with self.autocast():
            features, objects = self.perceive(batched_inputs)
            if self.relation_head is None:
                sizes = [tuple(x["image"].shape[1:]) for x in batched_inputs]
                detections = self._run_detector(features, sizes, None)[0]
                return self._postprocess(detections, batched_inputs, sizes)
            return self.outputs(self.relation_head(features, objects), batched_inputs)

    @staticmethod
    def outputs(graphs: list[SceneGraph], batched_inputs: Inputs) -> list[dict[str, Any]]:
        """Move the relation head's graphs to the original images."""
        graphs = [
            rescale(graph, x["height"], x["width"], x.get("boxes"))
            for graph, x in zip(graphs, batched_inputs, strict=True)
        ]
        return [{"instances": graph.instances, "scene_graph": graph} for graph in graphs]

    @torch.no_grad()
    def frozen_outputs(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        """Return what training would compute anew from this image in every epoch."""
        with self.autocast():
            features, objects = self.perceive([inputs], [inputs["instances"].to(self.device)])
        names = features if self.relation_head is None else self.relation_head.regions.adapters
        outputs = {name: features[name][0] for name in names}
        for image in objects:
            outputs |= {f"objects.{name}": field for name, field in image.get_fields().items()}
        return outputs

    def _thaw(self, batched_inputs: Inputs) -> tuple[dict[str, Tensor], list[Instances]]:
        frozen = [{k: v.to(self.device) for k, v in x["frozen"].items()} for x in batched_inputs]
        fields = [name for name in frozen[0] if name.startswith("objects.")]
        features = {
            name: ImageList.from_tensors([image[name] for image in frozen]).tensor
            for name in frozen[0]
            if name not in fields
        }
        objects = [
            Instances(x["instances"].image_size, **{k.split(".")[1]: image[k] for k in fields})
            for x, image in zip(batched_inputs, frozen, strict=True)
        ]
        return features, objects

    def perceive(
        self, batched_inputs: Inputs, targets: list[Instances] | None = None
    ) -> tuple[dict[str, Tensor], list[Instances]]:
        """Return the frozen maps and the objects to relate. The tasks differ only here."""
        if self.relation_head is None:
            return self.backbone(self._images(batched_inputs).tensor), []

        self.check_task(task := self.task if targets is not None else _task_of(batched_inputs[0]))
        features, pooled = dict[str, Tensor](), self.relation_head.regions.adapters.keys()
        if task != "predcls" or pooled:
            images = self._images(batched_inputs)
            features |= (
                {} if self.relation_encoder is None else self.relation_encoder(images.tensor)
            )
        if task != "predcls" or pooled - features.keys():
            pixels = images.tensor.contiguous(memory_format=torch.channels_last)
            features |= self.folded(self.backbone, self._dtype)(pixels)
        if task == "sgdet":
            pyramid = self._pyramid(features)
            proposals, _ = self.proposal_generator(images, pyramid)
            return features, self.roi_heads.detect(pyramid, proposals, targets)

        if targets is None:
            objects = [self._given_objects(x) for x in batched_inputs]
        else:
            objects = [_annotated_objects(image, task) for image in targets]
        if task == "sgcls" and self.roi_heads.box_head is not None:
            outputs = self.roi_heads.classify(self._pyramid(features), [x.boxes for x in objects])
            for image, (logits, _) in zip(objects, outputs, strict=True):
                image.logits = logits
        return features, objects

    def _images(self, batched_inputs: Inputs) -> ImageList:
        return self.preprocess_image(
            [{"image": x["image"].to(self.device, non_blocking=True)} for x in batched_inputs]
        )

    def check_task(self, task: str) -> None:
        """Refuse a task that needs a part which this model never trained."""
        if TASKS.index(task) > TASKS.index(self.task):
            needs = "boxes and their labels" if self.task == "predcls" else "boxes"
            raise InputError(
                f"this model was trained for {self.task}, so it can't do {task}. Give it {needs}, "
                f"name a --detector, or train one with --task {task}."
            )

    def _given_objects(self, inputs: dict[str, Any]) -> Instances:
        size = tuple(inputs["image"].shape[1:])
        boxes = resize_boxes(inputs["boxes"].float(), (inputs["height"], inputs["width"]), size)
        objects = Instances(size, boxes=boxes)
        if "labels" in inputs:
            objects.given_labels = inputs["labels"]
            objects.given_scores = inputs.get("scores", torch.ones_like(boxes[:, 0])).cpu()
        return objects.to(self.device)

    def _pyramid(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return features if self.neck is None else self.neck(features)

    def _run_detector(
        self, features: dict[str, Tensor], sizes: list[Any], targets: list[Instances] | None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        pyramid = self._pyramid(features)
        images = ImageList(torch.empty(len(sizes), 0), sizes)  # only the sizes are read
        margin = self.roi_heads.margin
        targets = targets and [
            Instances(
                x.image_size,
                gt_boxes=Boxes(grow(x.gt_boxes.tensor, margin)),
                gt_classes=x.gt_classes,
            )
            for x in targets
        ]
        proposals, proposal_losses = self.proposal_generator(images, pyramid, targets)
        detections, box_losses = self.roi_heads(images, pyramid, proposals, targets)
        for image in detections if targets is None else []:
            image.pred_boxes = Boxes(grow(image.pred_boxes.tensor, -margin))
        return detections, proposal_losses | box_losses


def _task_of(inputs: dict[str, Any]) -> str:
    return "sgdet" if "boxes" not in inputs else "predcls" if "labels" in inputs else "sgcls"


def _annotated_objects(targets: Instances, task: str) -> Instances:
    objects = Instances(targets.image_size, boxes=targets.gt_boxes.tensor)
    objects.target_labels = targets.gt_classes
    if task == "predcls":
        objects.given_labels = targets.gt_classes
    return objects
