"""A published list of zero-shot triplets."""

import json
from pathlib import Path

import msgspec

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary


def read_triplets(path: Path, vocabulary: Vocabulary) -> set[tuple[int, int, int]]:
    """Return (subject class, object class, predicate) indices, from rows numbered from 1.

    The file is Scene-Graph-Benchmark's zeroshot_triplet.pytorch, or the same rows as JSON.
    """
    with path.open("rb") as file:
        try:
            if path.suffix == ".json":
                content = json.load(file)
            else:
                import torch

                content = torch.load(file, weights_only=True).tolist()
            content = content["triplets"] if isinstance(content, dict) else content
            rows = msgspec.convert(content, list[tuple[int, int, int]])
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(
                f"{path}: not rows of [subject, object, predicate] ({error!r:.80})."
            ) from None
    limits = len(vocabulary.objects), len(vocabulary.objects), len(vocabulary.predicates) - 1
    for row in rows:
        if not all(1 <= index <= limit for index, limit in zip(row, limits, strict=True)):
            raise InputError(
                f"{path}: {row} is outside this dataset's names, numbered 1 to {limits}."
            )
    return {(subject - 1, object_ - 1, predicate) for subject, object_, predicate in rows}
