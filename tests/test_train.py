"""`sgg-d2 train` and tools/train_net.py."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.evaluation import COCOEvaluator, DatasetEvaluators, inference_on_dataset
from helpers import ROOT, image_labels, numbers, read_json, write_json

from sgg_d2.checkpoint import load_bundle, read_checkpoint
from sgg_d2.cli import train_net
from sgg_d2.data import TrainMapper, register_folder
from sgg_d2.data.cache import FeatureCache
from sgg_d2.data.mapper import View
from sgg_d2.engine import validation
from sgg_d2.engine.resolve import resolve
from sgg_d2.engine.solver import build_optimizer
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.labels import IGNORED, Vocabulary
from sgg_d2.settings import load_config
from sgg_d2.statistics import TrainingStatistics


@pytest.fixture
def arguments(data, tiny, tmp_path):
    """tools/train_net.py's arguments for a tiny PredCls run in tmp_path / "run"."""
    places = ["DATASETS.FOLDER", str(data), "OUTPUT_DIR", str(tmp_path / "run")]
    return [
        "--config-file",
        str(ROOT / "configs/demo/shapes.yaml"),
        *tiny,
        *places,
        "MODEL.RELATION.TASK",
        "predcls",
    ]


def test_a_finished_run_holds_its_bundle_config_and_metrics(sgdet_run, data):
    bundle = sgdet_run / "model"
    assert {p.name for p in bundle.iterdir()} == {"bundle.json", "config.yaml", "model.safetensors"}
    assert str(data.parent) not in (bundle / "config.yaml").read_text()
    assert load_config(sgdet_run / "config.yaml").MODEL.ROI_HEADS.NUM_CLASSES == 4
    assert read_json(sgdet_run / "val_metrics.json")["protocol"]["images"] == 3
    assert read_json(sgdet_run / "test_metrics.json")["protocol"]["task"] == "sgdet"
    assert read_json(sgdet_run / "data.json")["images"] == 20
    assert not list(sgdet_run.rglob(".*"))
    detector = read_checkpoint(sgdet_run / "detector/model_final.pth")["model"]
    final = read_checkpoint(bundle)["model"]
    torch.testing.assert_close({key: final[key] for key in detector}, dict(detector))


def test_an_existing_run_is_left_alone(train, sgdet_run, capsys):
    before = {path: path.stat().st_mtime_ns for path in sgdet_run.rglob("*")}
    assert train(sgdet_run) == 2
    assert "--resume" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in sgdet_run.rglob("*")} == before


def test_a_moved_run_resumes_with_its_optimizer(train, predcls_run, tmp_path):
    moved = shutil.copytree(predcls_run, tmp_path / "moved")
    assert train(moved, "--task=predcls", "--resume", "SOLVER.MAX_ITER", "34") == 0
    state = torch.load(moved / "model_final.pth", weights_only=True)["trainer"]
    assert state["iteration"] == 33
    assert state["optimizer"]["state"][0]["step"] == 34
    assert "from step 30 to 34" in (moved / "log.txt").read_text()


def test_resume_takes_a_new_rate(train, predcls_run, tmp_path):
    run = shutil.copytree(predcls_run, tmp_path / "run")
    rate = ["SOLVER.BASE_LR", "1e-12", "SOLVER.MAX_ITER", "90"]
    assert train(run, "--task=predcls", "--resume", *rate) == 0
    key = "roi_heads.relation_head.classifier.linear.weight"
    torch.testing.assert_close(
        *(read_checkpoint(r / "model")["model"][key] for r in (run, predcls_run))
    )


def test_resume_never_replaces_a_model_with_another(train, sgdet_run, tmp_path, capsys):
    run = shutil.copytree(sgdet_run, tmp_path / "run")
    hp, before = ["MODEL.RELATION.CLASSIFIER.NAME", "hp"], (run / "model/config.yaml").stat()
    assert train(run, "--task=sgcls", "--resume", *hp) == 2
    assert "TASK 'sgdet' (now 'sgcls')" in capsys.readouterr().err
    for name in ("last_checkpoint", "model_final.pth"):
        (run / name).unlink()
    assert train(run, "--task=sgdet", "--resume", *hp) == 2
    assert (run / "model/config.yaml").stat().st_mtime_ns == before.st_mtime_ns


@pytest.mark.parametrize("name", ["model", "model_final.pth"])
def test_weights_are_not_scored_under_other_settings(arguments, predcls_run, capsys, name):
    other = ["MODEL.WEIGHTS", str(predcls_run / name), "MODEL.RELATION.SPATIAL.FRAME", "image"]
    assert train_net.main([*arguments, *other, "--eval-only"]) == 2
    assert "FRAME 'union' (now 'image')" in capsys.readouterr().err


def test_relation_nms_is_applied_only_on_request_and_is_named(arguments, predcls_run, tmp_path):
    weights = [*arguments[2:], "MODEL.WEIGHTS", str(predcls_run / "model"), "--eval-only"]
    config = tmp_path / "nms.yaml"
    config.write_text(f"_BASE_: {arguments[1]}\nMODEL: {{RELATION: {{RELATION_NMS: standard}}}}")
    assert train_net.main([f"--config-file={config}", *weights]) == 2
    assert (
        train_net.main([*arguments[:2], *weights, "MODEL.RELATION.RELATION_NMS", "standard"]) == 0
    )
    report = read_json(tmp_path / "run/evaluation/test_metrics.json")
    assert report["protocol"]["relation_nms"] == "standard"


def test_the_best_checkpoint_is_kept_across_resumes(train, tmp_path, monkeypatch):
    scores = iter([10.0, 30.0, 20.0, 25.0, 40.0])
    monkeypatch.setattr(
        validation, "inference_on_dataset", lambda *_: {"scene_graph": {"MR@100": next(scores)}}
    )
    for steps, best in (("3", 1), ("4", 1), ("5", 4)):
        assert train(tmp_path, "--resume", "TEST.EVAL_PERIOD", "1", "SOLVER.MAX_ITER", steps) == 0
        assert read_checkpoint(tmp_path / "model_best.pth")["iteration"] == best


def test_a_given_detector_is_used_instead_of_training_one(train, sgdet_run, tmp_path):
    detector = sgdet_run / "detector/model_final.pth"
    assert train(tmp_path, "--task=sgcls", "MODEL.WEIGHTS", str(detector)) == 0
    assert not (tmp_path / "detector").exists()
    key = "roi_heads.box_predictor.cls_score.weight"
    assert torch.equal(
        *(read_checkpoint(path)["model"][key] for path in (detector, tmp_path / "model"))
    )


def test_named_weights_win_and_classes_are_matched_by_name(
    arguments, train, predcls_run, data, tmp_path
):
    assert train(tmp_path / "run", "--task=predcls") == 0
    renumbered = shutil.copytree(data, tmp_path / "data")
    for path in renumbered.glob("*.json"):
        content = read_json(path)
        fields = {
            "categories": "id",
            "annotations": "category_id",
            "rel_categories": "id",
            "rel_annotations": "predicate_id",
        }
        for key, field in fields.items():
            for record in content[key]:
                record[field] = 90 - 7 * record[field]
        write_json(path, content)
    named = ["MODEL.WEIGHTS", str(predcls_run / "model"), "DATASETS.FOLDER", str(renumbered)]
    assert train_net.main([*arguments, *named, "--eval-only", "--resume"]) == 0
    scored = numbers(tmp_path / "run/evaluation/test_metrics.json")
    assert scored == pytest.approx(numbers(predcls_run / "test_metrics.json"))
    assert scored != numbers(tmp_path / "run/test_metrics.json")


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_unfit_weights_are_refused(arguments, sgdet_run, tmp_path, capsys):
    (tmp_path / "page.pth").write_text("<!DOCTYPE html>")
    (tmp_path / "pointer.pth").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "half.pth").write_bytes((sgdet_run / "model_final.pth").read_bytes()[:5000])
    (tmp_path / "code.pth").write_bytes(
        pickle.dumps({"model": Payload(tmp_path / "ran")}, protocol=2)
    )
    shutil.copy(tmp_path / "code.pth", tmp_path / "code.pkl")
    causes = {
        tmp_path / "code.pkl": "plain tensors",
        tmp_path / "page.pth": "<!DOCTYPE html>",
        tmp_path / "pointer.pth": "git-lfs",
        tmp_path / "half.pth": "5000 bytes",
        tmp_path / "code.pth": "plain tensors",
        sgdet_run / "detector/model_final.pth": "a detector alone",
        sgdet_run / "model_final.pth": "lacks roi_heads.relation_head.classifier.linear",
    }
    for path, cause in causes.items():
        assert train_net.main([*arguments, "MODEL.WEIGHTS", str(path), "--eval-only"]) == 2
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["SOLVER.MAX_ITERS", "3"], "Did you mean 'MAX_ITER'"),
        (["SOLVER.MAX_ITER", "many"], "not 'many'"),
        (["SOLVER.MAX_ITER"], "no partner"),
        (
            ["MODEL.RELATION.CONTEXT.NAME", "motif"],
            "Valid names: gpsnet, motifs, none, rivals, sha, transformer, vctree",
        ),
        (["MODEL.RELATION.TASK", "sgg"], "predcls, sgcls, sgdet"),
        (["MODEL.WEIGHTS", "absent.pth"], "no such file"),
        (["TEST.EVAL_PERIOD", "9", "TEST.BEST_METRIC", "mr@100"], "Valid names: A@100"),
        (["MODEL.DEVICE", "gpu"], "torch finds cpu"),
        (["MODEL.BACKBONE.NAME", "resnet"], "TimmBackbone"),
        (["MODEL.TIMM.NAME", "resnet10t.foo"], "resnet10t.foo"),
        (["MODEL.RELATION.PAIRS_PER_IMAGE", "0"], "must be positive"),
        (["MODEL.RELATION.TASK", "sgdet", "MODEL.RPN.IN_FEATURES", "['p4']"], "Valid names: p3"),
        (["INPUT.RANDOM_FLIP", "vertical"], "horizontal, none"),
    ],
)
def test_a_mistake_is_named_and_does_not_block_the_next_try(arguments, capsys, overrides, cause):
    for _ in range(2):
        assert train_net.main([*arguments, *overrides]) == 2
        assert cause in capsys.readouterr().err


def test_divergence_stops_with_the_step(train, sgdet_run, tmp_path, capsys):
    wild = ["SOLVER.BASE_LR", "1e30", "SOLVER.MAX_ITER", "9", "SOLVER.CHECKPOINT_PERIOD", "1"]
    assert train(tmp_path, "MODEL.WEIGHTS", str(sgdet_run / "detector/model_final.pth"), *wild) == 2
    assert "diverged at step" in capsys.readouterr().err
    assert (tmp_path / "last_checkpoint").exists()


def test_left_and_right_are_never_mirrored(data, tmp_path):
    cfg = load_config(
        "demo/shapes", ["INPUT.RANDOM_FLIP", "horizontal", "DATASETS.FOLDER", str(data)]
    )
    assert {view.flip for view in TrainMapper.from_config(resolve(cfg, None)[0]).views} == {
        False,
        True,
    }
    cfg.DATASETS.FOLDER = str(shutil.copytree(data, tmp_path / "data"))
    path = tmp_path / "data/train.json"
    path.write_text(path.read_text().replace("next to", "to_the_Left_of"))
    assert {view.flip for view in TrainMapper.from_config(resolve(cfg, None)[0]).views} == {False}


@pytest.mark.parametrize(
    ("left", "right", "sided"), [(12, 0, 1), (2, 18, 1), (9, 11, 0), (3, 0, 0)]
)
def test_a_sided_predicate_is_known_in_any_language(left, right, sided):
    rows = [[0, 1, 1]] * left + [[1, 0, 1]] * right + [[0, 2, 2], [0, 1, IGNORED]] * 20
    image = image_labels([[0, 0, 9, 9], [20, 0, 29, 9], [0, 20, 9, 29]], [0, 0, 0], rows)
    statistics = TrainingStatistics([image], Vocabulary.of(["Tasse"], ["links von", "über"]))
    assert statistics.sided_predicates() == ["links von"] * sided


def test_a_flipped_view_moves_pixels_and_boxes_together():
    rgb = torch.zeros(20, 40, 3, dtype=torch.uint8)
    rgb[4:8, 2:10, 0] = 255
    view = View(0, 0, "BGR", flip=True)
    x1, y1, x2, y2 = (
        view.targets(image_labels([2, 4, 10, 8], [0], size=(40, 20))).gt_boxes.tensor[0].int()
    )
    pixels = view.pixels(rgb.numpy())
    assert pixels[2, y1:y2, x1:x2].sum() == pixels.sum() == 255 * 32


def test_the_cache_computes_once_and_never_serves_stale_features(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []

    def fill(photo, key):
        shutil.copy(data / "images" / photo, "1.png")
        dataset = FeatureCache(
            [image_labels([0, 0, 9, 9], [0])], TrainMapper([View(0, 0, "RGB")]), tmp_path, key
        )
        dataset.fill(lambda inputs: calls.append(1) or {"map": inputs["image"]})
        return len(calls)

    tries = [
        ("val_0000.png", "a"),
        ("val_0000.png", "a"),
        ("val_0001.png", "a"),
        ("val_0001.png", "b"),
    ]
    assert [fill(*arguments) for arguments in tries] == [1, 1, 2, 3]


def test_gradients_are_clipped_by_one_norm_and_biases_do_not_decay():
    cfg = load_config("VG/penet", ["SOLVER.BASE_LR", "0.125", "SOLVER.WEIGHT_DECAY", "0.5"])
    layer = torch.nn.Linear(1, 1)
    for parameter, gradient in ((layer.weight, 30), (layer.bias, 40)):
        parameter.data.fill_(2)
        parameter.grad = torch.full_like(parameter, gradient)
    build_optimizer(cfg, layer).step()
    assert [layer.weight.item(), layer.bias.item()] == pytest.approx([2 - 3 - 1, 2 - 4])


def test_a_parameter_whose_first_gradient_is_late_starts_its_momentum():
    layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(2))
    optimizer = build_optimizer(load_config("VG/penet", ["SOLVER.WEIGHT_DECAY", "0"]), layers)
    for layer in layers:
        layer.weight.grad = torch.ones(1, 1)
        optimizer.step()
    momenta = [optimizer.state[layer.weight]["momentum_buffer"].item() for layer in layers]
    assert momenta == pytest.approx([1.9, 1])


def test_the_evaluator_combines_with_cocos(sgdet_run, data, tmp_path):
    model, cfg, vocabulary = load_bundle(sgdet_run / "model", "cpu")
    cfg.DATALOADER.NUM_WORKERS = 0
    name = register_folder(data, "combined", vocabulary)["test"]
    both = DatasetEvaluators(
        [SceneGraphEvaluator(name, "sgdet"), COCOEvaluator(name, output_dir=str(tmp_path))]
    )
    results = inference_on_dataset(model, SceneGraphTrainer.build_test_loader(cfg, name), both)
    assert results["scene_graph"] == pytest.approx(numbers(sgdet_run / "test_metrics.json"))
    assert "AP50" in results["bbox"]


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_stray_weights_in_the_output_folder_are_not_taken_for_a_run(
    train, sgdet_run, tmp_path, flags
):
    torch.save(read_checkpoint(sgdet_run / "model")["model"], tmp_path / "model_old.pth")
    assert train(tmp_path, *flags, options="+hp") == 2
