"""Load a model of the transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sgg_d2.errors import InputError, require


@contextmanager
def loading(name: str, kind: str, key: str) -> Iterator[None]:
    """Turn a failure into advice on the setting `key`, which holds the model's `name`."""
    require("transformers", f"the {kind}")
    try:
        with torch.random.fork_rng([]):  # a run must not depend on whether this was cached
            yield
    except Exception as error:  # hubs, HTTP clients and torch each raise their own kinds
        raise InputError(
            f"could not load the {kind} {name}: {error}\nIt downloads from huggingface.co on "
            f"first use. Offline, set {key} to a folder with a copy of it."
        ) from None
