"""GloVe vectors for class names."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from sgg_d2.errors import InputError

_REMEDY = (
    "Get glove.6B.zip from https://nlp.stanford.edu/projects/glove/ and set "
    "MODEL.WORD_VECTORS.GLOVE_FILE to it."
)


def glove_vectors(names: Sequence[str], dim: int, file: str, *, average: bool) -> Tensor:
    """Return (len(names), dim) vectors. A name with no known word gets a draw from N(0, 1).

    Args:
        file: glove.6B.zip or a text file in its format. If empty, the archive is downloaded.
        average: whether a name of several words takes their mean, as predicates do in the papers'
            code, or its longest word, as objects do.
    """
    words = [name.lower().split() for name in names]
    table = _read(Path(file or _download()), dim, {word for name in words for word in name})
    vectors = torch.randn(len(names), dim)
    for index, name in enumerate(words):
        if known := [word for word in name if word in table]:
            chosen = known if average else [max(known, key=len)]
            vectors[index] = torch.tensor([table[word] for word in chosen]).mean(dim=0)
    return vectors


def _download() -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("stanfordnlp/glove", "glove.6B.zip")
    except Exception as error:  # the hub and its HTTP client each raise their own kinds
        raise InputError(f"could not download GloVe ({type(error).__name__}). {_REMEDY}") from None


def _read(path: Path, dim: int, wanted: set[str]) -> dict[str, list[float]]:
    try:
        source = zipfile.Path(path, f"glove.6B.{dim}d.txt") if path.suffix == ".zip" else path
        with source.open(encoding="utf-8-sig") as lines:
            rows = (line.partition(" ") for line in lines)
            table = {word: [*map(float, rest.split())] for word, _, rest in rows if word in wanted}
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: no {dim}-wide GloVe vectors ({error}). {_REMEDY}") from None
    if {len(vector) for vector in table.values()} != {dim}:
        raise InputError(f"{path}: no {dim}-wide vectors for these class names. {_REMEDY}")
    return table
