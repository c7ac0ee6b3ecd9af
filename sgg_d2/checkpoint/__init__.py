"""Training checkpoints and model bundles. Opening either never runs code from the file."""

from sgg_d2.checkpoint.bundle import load_bundle, save_bundle
from sgg_d2.checkpoint.checkpointer import SceneGraphCheckpointer, last_checkpoint, read_checkpoint

__all__ = [
    "SceneGraphCheckpointer",
    "last_checkpoint",
    "load_bundle",
    "read_checkpoint",
    "save_bundle",
]
