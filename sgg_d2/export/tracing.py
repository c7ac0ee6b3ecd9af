"""Trace a predictor for one task, from a photo's pixels to its ranked relations."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.export.resize import traced_pixels

OPSET = 18  # the first whose scatter takes a maximum
INPUTS = {"sgdet": ["image"], "sgcls": ["image", "boxes"], "predcls": ["image", "boxes", "labels"]}
OUTPUTS = {
    "object_boxes": "objects",
    "object_labels": "objects",
    "object_scores": "objects",
    "pairs": "relations",
    "predicates": "relations",
    "scores": "relations",
    "predicate_scores": "relations",
}
_AXES = {"image": {0: "height", 1: "width"}, "boxes": {0: "given"}, "labels": {0: "given"}}


class _Traceable(nn.Module):
    def __init__(self, predictor: SceneGraphPredictor, task: str):
        super().__init__()
        self.predictor, self.model = predictor, predictor.model
        self.detector = (
            predictor.detector if predictor.detector_name and task != "predcls" else None
        )
        self.eval()

    def forward(self, image: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        inputs = {"height": image.shape[0], "width": image.shape[1]} | dict(
            zip(("boxes", "labels"), given, strict=False),
            image=traced_pixels(self.predictor.view, image),
        )
        if self.detector is not None:
            inputs["detector_image"] = traced_pixels(self.detector.view, image)
        graph = self.model([self.predictor.with_objects(inputs)])[0]["scene_graph"]
        graph = graph.select_relations(slice(self.predictor.top_k))
        objects = graph.instances
        return (
            *(objects.pred_boxes.tensor, objects.pred_classes, objects.scores),
            *(graph.pairs, graph.predicates, graph.scores, graph.predicate_scores),
        )


def _argsort(graph: Any, values: Any, *options: Any) -> Any:
    """The exporter lacks a stable sort, although ONNX's TopK is one."""
    dim, descending = (torch.onnx.symbolic_helper._parse_arg(x, "i") for x in options[-2:])
    length = graph.op(
        "Gather", graph.op("Shape", values), graph.op("Constant", value_t=torch.tensor([dim]))
    )
    return graph.op("TopK", values, length, axis_i=dim, largest_i=int(descending), outputs=2)[1]


def _scatter_reduce(graph: Any, values: Any, dim: Any, index: Any, source: Any, *how: Any) -> Any:
    """The exporter's own declares wrong shapes, of which onnxruntime then warns on every run."""
    parse = torch.onnx.symbolic_helper._parse_arg
    reduction = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}.get(parse(how[0], "s"))
    if reduction is None or not parse(how[1], "b"):
        raise NotImplementedError("ONNX has no scatter_reduce with a mean, or without include_self")
    options = {"axis_i": parse(dim, "i"), "reduction_s": reduction}
    return graph.op("ScatterElements", values, index, source, **options)


def _unflatten(values: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The exporter's own fixes every size that is read later, such as attention's length."""
    dim %= values.dim()
    rest = values.shape[dim] // -math.prod(sizes)  # what -1 means, even in an empty tensor
    sizes = [rest if isinstance(size, int) and size == -1 else size for size in sizes]
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


def trace(predictor: SceneGraphPredictor, task: str, example: list[Tensor], path: Path) -> None:
    """Write the graph. Past 2 GB, its tensors go into files beside it."""
    names = INPUTS[task]
    axes = {name: _AXES[name] for name in names} | {k: {0: axis} for k, axis in OUTPUTS.items()}
    # torch.export can't yet follow detectron2, whose shapes depend on the data throughout.
    torch.onnx.register_custom_op_symbolic("aten::argsort", _argsort, OPSET)
    torch.onnx.register_custom_op_symbolic("aten::scatter_reduce", _scatter_reduce, OPSET)
    with (
        torch.no_grad(),
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        patch("torch.backends.mha.get_fastpath_enabled", lambda: False),  # fused, and not in ONNX
        patch.object(Tensor, "unflatten", _unflatten),
        patch.object(torch._C, "_jit_onnx_log", create=True),  # or a failure prints every node
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # of every check on a size; the file is tested instead
        torch.onnx.export(
            _Traceable(predictor, task),
            tuple(example),
            str(path),
            input_names=names,
            output_names=list(OUTPUTS),
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
