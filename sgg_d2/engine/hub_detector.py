"""A pretrained detector from Hugging Face, whose objects any relation model can be given."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from detectron2.layers import batched_nms
from torch import Tensor, nn
from torchvision.ops import box_iou

from sgg_d2.data.mapper import View
from sgg_d2.errors import InputError, require
from sgg_d2.kernels import fast_linear
from sgg_d2.precision import in_float32, without_tf32

LEAST_SCORE = 0.1
NMS_IOU = 0.7
NO_CLASS = "N/A"  # what a model calls the gaps in COCO's ids


def _view(size: dict[str, int]) -> View:
    """Resize as an image processor does, but without padding."""
    if "height" in size:
        return View(0, 0, "RGB", fixed=(size["height"], size["width"]))
    shortest = size.get("shortest_edge", min(size.values()))
    return View(shortest, size.get("longest_edge", max(size.values())), "RGB")


class HubDetector(nn.Module):
    """Any model of `AutoModelForObjectDetection`: DETR, YOLOS, RT-DETR and their like."""

    mean: Tensor
    std: Tensor
    classes: Tensor

    def __init__(self, network: Any, processor: Any, *, bf16: bool = False):
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        self.processor, self.bf16 = processor, bf16
        for name, layer in network.named_modules():
            if "bbox" in name and isinstance(layer, nn.Linear):  # bf16 would round boxes by pixels
                layer.forward = in_float32(layer.forward)  # type: ignore[method-assign]
        self.names = [x.strip() for x in network.config.id2label.values() if x != NO_CLASS]
        self.number({name: index for index, name in enumerate(self.names)})
        self.view = _view({key: value for key, value in dict(processor.size).items() if value})
        moments = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        for name, values in zip(("mean", "std"), moments, strict=True):
            self.register_buffer(name, 255.0 * torch.tensor(values).view(-1, 1, 1))
        self.eval()

    @classmethod
    def load(cls, name: str, *, bf16: bool = False) -> Self:
        """Load by name or from a folder: weights as safetensors, and never the model's own code."""
        require("transformers", "a detector from Hugging Face")
        from transformers import AutoImageProcessor, AutoModelForObjectDetection
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            network, report = AutoModelForObjectDetection.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except Exception as error:  # the hub, its HTTP client and the loaders raise their own kinds
            raise InputError(
                f"could not load the detector {name}: {str(error).splitlines()[0]}\nName an object "
                "detector on huggingface.co, which downloads on first use. Offline, run "
                f"`hf download {name} --local-dir DIR` elsewhere, and pass --detector DIR."
            ) from None
        if report["missing_keys"]:
            raise InputError(
                f"{name} is no trained detector: it lacks {min(report['missing_keys'])}."
            )
        return cls(network, processor, bf16=bf16)

    def number(self, indices: Mapping[str, int]) -> None:
        """Report its classes by these indices, and those that have none no more."""
        own = self.network.config.id2label
        classes = [indices.get(own.get(label, "").strip(), -1) for label in range(max(own) + 1)]
        self.register_buffer("classes", torch.tensor(classes))

    def _candidates(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pixels = ((image - self.mean) / self.std)[None]
        device = pixels.device
        rounded = torch.autocast(device.type, torch.bfloat16)
        with without_tf32(), rounded if self.bf16 else fast_linear(device):
            outputs = self.network(pixel_values=pixels)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        (found,) = self.processor.post_process_object_detection(outputs, threshold=0.0)
        labels = self.classes[found["labels"]]
        wanted = (labels >= 0).nonzero()[:, 0]
        return found["boxes"][wanted].clamp(0, 1), labels[wanted], found["scores"][wanted]

    @torch.no_grad()
    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (N, 4) corners from 0 to 1, labels and scores of a resized photo, best first."""
        boxes, labels, scores = self._candidates(image)
        kept = batched_nms(boxes, scores, labels, NMS_IOU)
        kept = kept[scores[kept] >= LEAST_SCORE]
        return boxes[kept], labels[kept], scores[kept]

    @torch.no_grad()
    def name(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Give each box the label of the candidate with the best IoU × score, and that product."""
        found, labels, scores = self._candidates(image)
        # The first class stands in, at a score of zero, for a box that overlaps nothing.
        labels = torch.cat([self.classes[self.classes >= 0][:1], labels])
        fit = nn.functional.pad(box_iou(boxes, found).nan_to_num() * scores, (1, 0))
        best, nearest = fit.max(dim=1)
        return labels[nearest], best
