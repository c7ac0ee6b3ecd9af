"""A GPU against the CPU, from training to prediction."""

import pytest
import torch
from helpers import read_json

from sgg_d2 import SceneGraphPredictor

GPU = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("sgdet", "+hp"),
        ("sgdet", "+vctree+hfc+eql_v2"),
        ("sgcls", "+sha+hp+gcl"),
        ("sgcls", "+gpsnet+focal+resampling"),
        ("predcls", "+transformer+hp+dtp+eql_v1"),
        ("predcls", "+late_spatial+hp+edtp+reweighting"),
    ],
)
def test_a_model_that_a_gpu_trained_predicts_alike_on_both(train, data, tmp_path, task, options):
    settings = f"MODEL.DEVICE {GPU} SOLVER.AMP.ENABLED True DATALOADER.CACHE.ENABLED False"
    settings += " DATALOADER.NUM_WORKERS 2 DATALOADER.ASPECT_RATIO_GROUPING True"
    assert train(tmp_path, f"--task={task}", *settings.split(), options=options) == 0
    assert read_json(tmp_path / "test_metrics.json")["protocol"]["images"] == 7

    boxes = [[4, 4, 30, 30], [20, 10, 60, 50], [0, 0, 99, 99]]
    given = (boxes, ["ball"] * 3) if task == "predcls" else (boxes,)
    items = [(photo, *given) for photo in sorted((data / "images").iterdir())[:9]]
    on_cpu = SceneGraphPredictor(tmp_path / "model", precision="fp32", device="cpu")
    for precision, tolerance in (("fp32", 1e-4), ("bf16", 0.1)):
        on_gpu = SceneGraphPredictor(tmp_path / "model", precision=precision, device=GPU)
        for item, graph in zip(items, on_gpu.stream(items, 8), strict=True):
            torch.testing.assert_close(graph.scores, on_cpu(*item).scores, atol=tolerance, rtol=0)
