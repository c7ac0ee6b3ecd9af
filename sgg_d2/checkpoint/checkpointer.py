"""detectron2's checkpointer, made strict and safe."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from torch import nn

from sgg_d2.checkpoint.bundle import model_settings, read_bundle
from sgg_d2.checkpoint.weights import (
    FORMAT_VERSION,
    has_relation_head,
    load_detector,
    load_weights,
    migrated,
)
from sgg_d2.checkpoint.zoo import read_zoo_file
from sgg_d2.errors import InputError, check_version
from sgg_d2.labels import Vocabulary
from sgg_d2.outputs import replacing, write_text

POINTER = "last_checkpoint"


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


class _Description(msgspec.Struct):
    vocabulary: Vocabulary
    settings: dict[str, dict[str, Any]] = {}


def last_checkpoint(run: Path) -> Path | None:
    if (run / POINTER).is_file():
        return run / (run / POINTER).read_text("utf-8", "replace").strip()
    # A kill can fall between a run's first checkpoint and its pointer.
    return max(run.glob("model_*.pth"), key=lambda path: path.stat().st_mtime, default=None)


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
        check_version(
            version := content.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path
        )
        content = content if "model" in content else {"model": content}
        if not all(map(torch.is_tensor, content["model"].values())):
            raise TypeError("not tensors")
        msgspec.convert(list(content["model"]), list[str])
    except InputError:
        raise
    except Exception:  # a damaged pickle can raise anything
        with path.open("rb") as file:
            raise InputError(
                f"{path}: not a whole PyTorch checkpoint of plain tensors. It has "
                f"{path.stat().st_size} bytes and starts with {file.read(40)!r}. "
                "Download or copy it again."
            ) from None
    try:
        if "vocabulary" in content or "settings" in content:
            msgspec.convert(content, _Description)
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}). Copy it again.") from None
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
        """Write the file whole, and only then point to it."""
        if not self.save_to_disk:
            return
        if not all(x.isfinite().all() for x in self.model.parameters() if x.requires_grad):
            raise FloatingPointError("The weights are no longer finite.")
        parts = {"model": self.model} | self.checkpointables
        content = {key: part.state_dict() for key, part in parts.items()} | self.description
        path = Path(self.save_dir, f"{name}.pth")
        self.logger.info("Saving checkpoint to %s", path)
        with replacing(path, RuntimeError) as partial, partial.open("wb") as file:
            torch.save(content | kwargs, file)
        write_text(path.with_name(POINTER), path.name)

    def has_checkpoint(self) -> bool:
        return bool(self.get_checkpoint_file())

    def get_checkpoint_file(self) -> str:
        return str(last_checkpoint(Path(self.save_dir)) or "")

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load a whole model, or a detector to train a relation head on."""
        if not path:
            return {}
        content = read_checkpoint(path)
        state = content.pop("model")
        (load_weights if has_relation_head(state) else load_detector)(self.model, state, Path(path))
        for key in self.checkpointables if checkpointables is None else checkpointables:
            try:
                self.checkpointables[key].load_state_dict(content.pop(key))
            except (LookupError, TypeError) as error:
                raise InputError(
                    f"{path} lacks the state to resume from ({error!r}). To start from its "
                    "weights, name it as MODEL.WEIGHTS of a run in another folder."
                ) from None
        return content
