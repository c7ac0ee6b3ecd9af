"""The frozen ViT's tokens of every photo, computed once and kept on disk."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import isqrt
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from sgg_d2.formats.images import read_image

_BATCH_SIZE = 16


def pool_patches(tokens: Tensor, grid: int | None) -> Tensor:
    """Average (B, 1 + S², D) tokens down to (B, 1 + grid², D), keeping the class token."""
    side = isqrt(tokens.shape[1] - 1)
    if grid is None or grid >= side:
        return tokens
    patches = F.adaptive_avg_pool2d(tokens[:, 1:].mT.unflatten(2, (side, side)), grid)
    return torch.cat([tokens[:, :1], patches.flatten(2).mT], dim=1)


class PhotoFeatures:
    """Tokens in float16, mapped from a scratch `file`: Visual Genome's take 4.4 GB."""

    def __init__(
        self, photos: Iterable[Path], vit: Any, processor: Any, grid: int | None, file: IO[bytes]
    ):
        def pixels(photo: Path) -> Tensor:
            return processor(Image.fromarray(read_image(photo)), return_tensors="pt").pixel_values

        paths = list(dict.fromkeys(photos))
        self.rows = {photo: row for row, photo in enumerate(paths)}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in tqdm(range(0, len(paths), _BATCH_SIZE), "Encoding photos", delay=2):
                batch = torch.cat(list(pool.map(pixels, paths[start : start + _BATCH_SIZE])))
                tokens = pool_patches(vit(batch.to(vit.device)).last_hidden_state.float(), grid)
                file.write(tokens.half().cpu().numpy().tobytes())
        file.flush()
        self.width = tokens.shape[2]
        self.tokens = np.memmap(file, np.float16, "r", shape=(len(paths), *tokens.shape[1:]))

    def __call__(self, photos: Sequence[Path]) -> tuple[Tensor, Tensor]:
        """Return the (U, V, D) tokens of the distinct photos, and each photo's place among them."""
        rows, places = np.unique([self.rows[photo] for photo in photos], return_inverse=True)
        return torch.from_numpy(self.tokens[rows]).float(), torch.from_numpy(places)
