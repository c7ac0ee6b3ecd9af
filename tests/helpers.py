"""Builders for hand-made cases."""

import json
import multiprocessing
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

from sgg_d2.cli import main
from sgg_d2.labels import ImageLabels

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference outputs are absent")

TINY = """
    MODEL.DEVICE cpu
    MODEL.RELATION.FC_DIM 16
    MODEL.RELATION.ADAPTER_DIM 8
    MODEL.RELATION.CONTEXT.HIDDEN_DIM 8
    MODEL.RELATION.EMBEDDING.PENET.DIM 8
    MODEL.RELATION.FREQUENCY_BIAS True
    MODEL.ROI_HEADS.SCORE_THRESH_TEST 0.01
    MODEL.ROI_BOX_HEAD.FC_DIM 16
    SOLVER.MAX_ITER 3
    SOLVER.IMS_PER_BATCH 2
    SOLVER.DETECTOR.IMS_PER_BATCH 2
    SOLVER.AMP.ENABLED False
""".split()  # noqa: SIM905
TINY_VIT = ["MODEL.TIMM.NAME", "test_vit", "MODEL.TIMM.SQUARE", "64"]


def image_labels(boxes, classes, relations=(), image_id=1, size=(128, 128)):
    return ImageLabels(
        image_id,
        f"{image_id}.png",
        *size,
        np.array(boxes, float).reshape(-1, 4),
        np.array(classes, np.int64),
        np.array(relations, np.int64).reshape(-1, 3),
    )


def annotation_file():
    """A man who rides a horse and wears a hat."""
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 48}],
        "categories": [
            {"id": 3, "name": "man"},
            {"id": 7, "name": "horse"},
            {"id": 90, "name": "hat"},
        ],
        "annotations": [
            {"id": 10, "image_id": 1, "category_id": 3, "bbox": [10, 5, 10, 20]},
            {"id": 11, "image_id": 1, "category_id": 7, "bbox": [5, 20, 40, 25]},
            {"id": 12, "image_id": 1, "category_id": 90, "bbox": [12, 1, 6, 5]},
        ],
        "rel_categories": [{"id": 2, "name": "riding"}, {"id": 10, "name": "wearing"}],
        "rel_annotations": [
            {"id": 1, "image_id": 1, "subject_id": 10, "object_id": 11, "predicate_id": 2},
            {"id": 2, "image_id": 1, "subject_id": 10, "object_id": 12, "predicate_id": 10},
        ],
    }


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def numbers(path):
    return {key: value for key, value in read_json(path).items() if isinstance(value, float)}


def start(*arguments, file_size=None):
    """Start `sgg-d2` in a process that has its imports behind it, with a cap on its files' size.

    The processes that it starts in turn get the caller's present environment.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["sgg_d2.engine.run", "sgg_d2.jobs.running", "open_clip", "torch.utils.tensorboard"]
    )
    arguments = list(map(str, arguments))
    process = context.Process(target=_command, args=(arguments, file_size, dict(os.environ)))
    process.start()
    return process


def _command(arguments, file_size, environment):
    os.environ.update(environment)
    multiprocessing.set_start_method("fork", force=True)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    sys.exit(main(arguments))


def status(process):
    process.join(200)
    return process.exitcode
