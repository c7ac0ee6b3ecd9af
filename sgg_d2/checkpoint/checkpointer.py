"""detectron2's checkpointer, made strict and safe."""

from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import nn

from sgg_d2.checkpoint.bundle import model_settings, read_bundle
from sgg_d2.checkpoint.weights import (
    FORMAT_VERSION,
    check_version,
    has_relation_head,
    load_detector,
    load_weights,
    migrated,
)
from sgg_d2.checkpoint.zoo import read_zoo_file
from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary


class _Ignored:
    """Stands in for an object that is not needed, so that nothing of its class ever runs."""

    def __init__(self, *arguments: Any):
        pass

    def __setstate__(self, state: Any) -> None:
        pass


# What the scheduler state of the released checkpoints may hold besides builtins.
_IGNORED = (
    "logging.getLogger",
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
)


def read_checkpoint(source: Path | str) -> dict[str, Any]:
    """Return tensors as "model", and any "vocabulary" and "settings".

    Args:
        source: a .pth file, a bundle, a .pkl file of detectron2's model zoo, or the URL of a file.
    """
    path = Path(PathManager.get_local_path(str(source)))
    if path.is_dir():
        state, cfg, vocabulary = read_bundle(path)
        return {"model": state, "vocabulary": vocabulary.to_dict(), "settings": model_settings(cfg)}
    if not path.exists():
        raise InputError(
            f"{path}: there is no such file. Check MODEL.WEIGHTS. "
            "The papers' detector is linked "
            "from https://github.com/KaihuaTang/Scene-Graph-Benchmark.pytorch, and must go through "
            "`sgg-d2 convert`."
        )
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _IGNORED]):
            content = (
                read_zoo_file(path)
                if path.suffix == ".pkl"
                else torch.load(path, map_location="cpu", weights_only=True)
            )
        content = content if "model" in content else {"model": content}
        if not all(map(torch.is_tensor, content["model"].values())):
            raise TypeError("not tensors")
    except Exception:  # a damaged pickle can raise anything
        with path.open("rb") as file:
            raise InputError(
                f"{path}: not a whole PyTorch checkpoint of plain tensors. It has "
                f"{path.stat().st_size} bytes and starts with {file.read(40)!r}. "
                "Download or copy it again."
            ) from None
    check_version(version := content.get("format_version", FORMAT_VERSION), path)
    return content | {"model": migrated(content["model"], version)}


class SceneGraphCheckpointer(DetectionCheckpointer):
    """Saves names and settings with the weights, and refuses weights that do not fit."""

    def __init__(self, model: nn.Module, cfg: CfgNode, vocabulary: Vocabulary, **others: Any):
        super().__init__(model, cfg.OUTPUT_DIR, **others)
        self.description = {
            "format_version": FORMAT_VERSION,
            "vocabulary": vocabulary.to_dict(),
            "settings": model_settings(cfg),
        }

    def save(self, name: str, **kwargs: Any) -> None:
        super().save(name, **self.description, **kwargs)

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load a whole model, or a detector to train a relation head on."""
        if not path:
            return {}
        content = read_checkpoint(path)
        state = content.pop("model")
        (load_weights if has_relation_head(state) else load_detector)(self.model, state, Path(path))
        for key in self.checkpointables if checkpointables is None else checkpointables:
            self.checkpointables[key].load_state_dict(content.pop(key))
        return content
