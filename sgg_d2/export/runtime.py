"""Run an ONNX file in a process of its own, since onnxruntime can crash on a graph it dislikes."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


def run_file(path: Path, feeds: list[Arrays]) -> list[Arrays]:
    """Return the outputs, by name, for each set of inputs."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_run, path, feeds).result()


def _run(path: Path, feeds: list[Arrays]) -> list[Arrays]:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)  # its errors are raised anyway
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]
