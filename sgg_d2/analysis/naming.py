"""What to call the runs and files in a chart or a report."""

import os
from collections.abc import Sequence
from pathlib import Path

from sgg_d2.errors import InputError

# These say nothing about a run, so a label comes from the folder above them.
FIXED_NAMES = {"test_metrics.json", "gradients.json", "tuning.json", "model"}


def labels_for(inputs: Sequence[Path], given: Sequence[str] | None = None) -> list[str]:
    """Return the labels of `--labels`, or else the inputs' names, told apart if they are alike."""
    if given and len(given) != len(inputs):
        raise InputError(
            f"--labels has {len(given)} label(s) for {len(inputs)} input(s). Give one each, "
            "and quote those with spaces."
        )
    if given:
        return list(given)
    paths = [_named(path) for path in inputs]
    labels = [_label(path, paths) for path in paths]
    return [
        f"{label} ({labels[: index + 1].count(label)})" if labels.count(label) > 1 else label
        for index, label in enumerate(labels)
    ]


def _named(given: Path) -> Path:
    path = Path(os.path.normpath(given.absolute()))
    while path.name in FIXED_NAMES:
        path = path.parent
    return path.parent / path.name.removesuffix(".json")


def _label(path: Path, paths: Sequence[Path]) -> str:
    """Add only the folders that tell namesakes apart, since labels get published."""
    namesakes = {other for other in paths if other.name == path.name} - {path}
    telling = [path.name]
    for depth, folder in enumerate(path.parents[:-1]):
        alike = {other for other in namesakes if other.parents[depth].name == folder.name}
        if alike != namesakes:
            telling.insert(0, folder.name)
        namesakes = alike
    return "/".join(telling)
