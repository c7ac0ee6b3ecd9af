"""The .pkl files of detectron2's model zoo, read without letting them run code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names

_ALLOWED = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is not an array")
        return super().find_class(module, name)


def read_zoo_file(path: Path) -> dict[str, Any]:
    """Return a detector's tensors or, from a Caffe2 ImageNet file, a ResNet's under an FPN."""
    with path.open("rb") as file:
        content = _ArrayUnpickler(file, encoding="latin1").load()
    if "model" in content:
        return {"model": {key: torch.tensor(value) for key, value in content["model"].items()}}
    blobs = content.get("blobs", content)
    renamed, _ = convert_c2_detectron_names({k: v for k, v in blobs.items() if "momentum" not in k})
    stages = {k: v for k, v in renamed.items() if k.startswith(("stem.", "res"))}
    return {"model": {f"backbone.bottom_up.{k}": torch.tensor(v) for k, v in stages.items()}}
