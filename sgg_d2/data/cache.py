"""Keep what the frozen part of a model makes of each training image."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from detectron2.utils import comm
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from sgg_d2.data.mapper import TrainMapper
from sgg_d2.labels import ImageLabels
from sgg_d2.outputs import replacing


class FeatureCache:
    """Training inputs that hold the model's `frozen` outputs in place of the image.

    A file is named by a hash of all that went into it, so a stale one is never found.
    """

    def __init__(self, images: Sequence[ImageLabels], mapper: TrainMapper, root: Path, key: str):
        """`key` identifies the frozen computation: its weights, settings and precision."""
        self.images, self.mapper, self.root = images, mapper, root
        self.files = []
        for image in images:
            labels = repr((image.width, image.height, image.boxes.tolist(), image.classes.tolist()))
            digest = hashlib.sha256(
                Path(image.file_name).read_bytes() + labels.encode()
            ).hexdigest()
            names = (hashlib.sha256(f"{key}{digest}{view}".encode()) for view in mapper.views)
            self.files.append([f"{name.hexdigest()[:32]}.safetensors" for name in names])

    def fill(self, compute: Callable[[dict[str, Any]], dict[str, Tensor]]) -> None:
        """Compute the missing files, shared out among the ranks."""
        jobs = [
            (image, view, self.root / name)
            for image, names in zip(self.images, self.files, strict=True)
            for view, name in zip(self.mapper.views, names, strict=True)
        ][comm.get_rank() :: comm.get_world_size()]
        jobs = [job for job in jobs if not job[2].exists()]
        quiet = not (jobs and comm.is_main_process())
        for image, view, path in tqdm(
            jobs, "Caching frozen features", disable=quiet, mininterval=1
        ):
            outputs = compute(self.mapper.load(image, view))
            tensors = {
                k: v.clone(memory_format=torch.contiguous_format) for k, v in outputs.items()
            }
            with replacing(path, SafetensorError, writer=uuid4().hex) as partial:
                save_file(tensors, partial)
        comm.synchronize()

    def load(self, index: int, view: int) -> dict[str, Any]:
        frozen = load_file(self.root / self.files[index][view])
        return self.mapper.annotate(self.images[index], self.mapper.views[view]) | {
            "frozen": frozen
        }
