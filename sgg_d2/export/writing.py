"""Export a predictor: refuse what can't be, trace it, name its classes, and test the file."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from detectron2.config import CfgNode

from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.errors import InputError, require
from sgg_d2.export.checking import Frame, worst_difference
from sgg_d2.export.tracing import trace
from sgg_d2.modeling.heads.hp import TRIPLET_FORMATS

TOLERANCE = 0.02
ONE_FILE = 2**31 - 2**26  # bytes; protobuf's limit, less room for the graph itself
LEAST_EXTERNAL = 256  # values; smaller tensors may be shapes, which must stay in the graph


def _obstacles(cfg: CfgNode) -> Iterator[str]:
    relation = cfg.MODEL.RELATION
    if relation.CONTEXT.NAME == "vctree":
        yield "the vctree context, which builds each photo's tree in Python"
    if relation.CLASSIFIER.NAME == "hp" and relation.CLASSIFIER.HP.BP_FORMAT in TRIPLET_FORMATS:
        yield f"{relation.CLASSIFIER.HP.BP_FORMAT} prompts, which are chosen pair by pair in Python"


def _parts(predictor: SceneGraphPredictor) -> str:
    relation = predictor.cfg.MODEL.RELATION
    kinds = ("CONTEXT", "EMBEDDING", "CLASSIFIER")
    names = [f"{kind.lower()} {relation[kind].NAME}" for kind in kinds]
    return ", ".join(
        names + [f"detector {predictor.detector_name}"] * bool(predictor.detector_name)
    )


def export_onnx(predictor: SceneGraphPredictor, task: str, path: Path) -> None:
    """Write a float32, CPU predictor to `path`, which appears only once it agrees with it."""
    for module in ("onnx", "onnxruntime"):
        require(module, "export")
    if obstacles := list(_obstacles(predictor.cfg)):
        raise InputError(f"ONNX can't express {' or '.join(obstacles)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
    predictor.check_task(task)
    example = Frame.random(240, 320, 4, len(predictor.vocabulary.objects)).inputs(task).values()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        traced, staged = Path(folder, "traced", "model.onnx"), Path(folder, path.name)
        traced.parent.mkdir()
        try:
            trace(predictor, task, [torch.from_numpy(x) for x in example], traced)
            _describe(traced, staged, predictor, task)
            worst = worst_difference(staged, predictor, task)
        except OSError:
            raise
        except Exception as error:  # the tracer, the exporter and the runtime each have their own
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"this model ({_parts(predictor)}) can't be exported: {cause}"
            ) from error
        if not worst <= TOLERANCE:
            raise InputError(
                f"this model ({_parts(predictor)}) can't be exported: on other photos than the "
                f"traced one, its scores are {worst:.0%} off. A part that branches or loops on "
                "its input in Python is the usual cause."
            )
        for file in (data_file(staged), staged):
            if file.exists():
                file.replace(path.with_name(file.name))


def data_file(path: Path) -> Path:
    """Return where the weights go that are too many for one file."""
    return path.with_name(f"{path.name}.data")


def _describe(traced: Path, path: Path, predictor: SceneGraphPredictor, task: str) -> None:
    import onnx

    is_large = sum(file.stat().st_size for file in traced.parent.iterdir()) > ONE_FILE
    model = onnx.load(traced)
    names = {key: json.dumps(value) for key, value in predictor.vocabulary.to_dict().items()}
    onnx.helper.set_model_props(model, names | {"task": task})
    # Not by onnx.save's own option, which fails if the working folder has a file of that name.
    for tensor in model.graph.initializer if is_large else []:
        if math.prod(tensor.dims) >= LEAST_EXTERNAL:
            onnx.external_data_helper.set_external_data(tensor, data_file(path).name)
    onnx.save(model, path, "protobuf")
    if is_large:
        shutil.copymode(path, data_file(path))
