"""Exported files against the predictor, on frames of other sizes than the traced one."""

import json
import runpy
import shutil
import signal
import sys
import time
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, SHARED, TINY_VIT, needs_shared, read_json
from PIL import Image
from test_official import CASES, NAMES, make_checkpoint

from sgg_d2.checkpoint import save_bundle
from sgg_d2.cli import main
from sgg_d2.data.mapper import View
from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.export import checking, runtime, writing
from sgg_d2.export.checking import Frame
from sgg_d2.export.resize import traced_pixels
from sgg_d2.export.tracing import OPSET
from sgg_d2.formats.images import read_image
from sgg_d2.modeling import features
from sgg_d2.modeling.fourier import FourierConv
from sgg_d2.modeling.heads.linear import LinearClassifier

RELATION = "MODEL.RELATION."
BLANK = Frame(np.full((150, 90, 3), 128, np.uint8), np.zeros((0, 4), "f4"), np.zeros(0, np.int64))


def frames(num_classes=4):
    """Blank, with one object, with a few and crowded."""
    sizes = (211, 77, 1), (64, 100, 3), (300, 417, 30)
    return [BLANK, *(Frame.random(*size, num_classes) for size in sizes)]


def export(bundle, path, *flags):
    model = [] if bundle is None else [f"--model={bundle}"]
    return main(["export", *model, f"--output={path}", *flags])


def open_file(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 2  # the default, which the export's own check has raised
    return onnxruntime.InferenceSession(path, options)


def metadata(session):
    return session.get_modelmeta().custom_metadata_map


def run(session, frame):
    names = [output.name for output in session.get_outputs()]
    feed = frame.inputs(metadata(session)["task"])
    return dict(zip(names, session.run(names, feed), strict=True))


def check_agreement(session, predictor, frame, tolerance=1e-4):
    """Compare every output, and return the file's. Only near ties may change places."""
    found, given = run(session, frame), frame.inputs(metadata(session)["task"])
    objects = given.get("boxes"), given.get("labels")
    graph = predictor(frame.rgb[:, :, ::-1], *objects, class_names=predictor.vocabulary.objects)
    boxes, labels = graph.instances.pred_boxes.tensor.numpy(), graph.instances.pred_classes.numpy()
    assert found["object_boxes"].shape == boxes.shape
    assert found["predicate_scores"].shape == graph.predicate_scores.shape

    places = np.arange(len(boxes))
    if len(boxes) and "boxes" not in given:
        distances = abs(found["object_boxes"][:, None] - boxes).max(axis=2)
        places = (distances + (found["object_labels"][:, None] != labels)).argmin(axis=1)
    row_of = {tuple(pair): row for row, pair in enumerate(graph.pairs.tolist())}
    rows = [row_of[tuple(pair)] for pair in places[found["pairs"]].tolist()]
    assert len(set(rows)) == len(rows)
    assert found["object_labels"].tolist() == labels[places].tolist()
    assert found["predicates"].tolist() == graph.predicates[rows].tolist()
    assert (np.diff(found["scores"]) <= 0).all()

    expected = {
        "object_boxes": boxes[places],
        "object_scores": graph.instances.scores[places].numpy(),
        "scores": graph.scores[rows].numpy(),
        "predicate_scores": graph.predicate_scores[rows].numpy(),
    }
    gaps = {name: abs(found[name] - values).max(initial=0) for name, values in expected.items()}
    print(f"{len(boxes)} objects:", *(f"{name} {gap:.1e}" for name, gap in gaps.items()))
    assert gaps.pop("object_boxes") < 0.05
    assert all(gap < tolerance for gap in gaps.values())
    return found


def exported(bundle, folder, *flags, **options):
    """Return the file's session and the predictor that it must match."""
    assert export(bundle, folder / "model.onnx", "--top-k=all", *flags) == 0
    predictor = SceneGraphPredictor(bundle, precision="fp32", top_k=None, device="cpu", **options)
    return open_file(folder / "model.onnx"), predictor


@pytest.fixture
def bundle_of(build, tmp_path):
    def make(*parts, **keys):
        save_bundle(tmp_path / "bundle", *build(*parts, **keys))
        return tmp_path / "bundle"

    return make


@pytest.fixture
def same_process(monkeypatch):
    """Spare the check the start of a process."""
    monkeypatch.setattr(checking, "run_file", runtime._run)


MODELS = {
    "motifs": ("sgcls",),
    "hp_motifs": ("predcls", "motifs", "gated", "hp"),
    "penet": ("sgcls", "none", "penet", "prototypes"),
    "layout": ("predcls", "rivals", "residual", "text", "", [f"{RELATION}IN_FEATURES", "[]"]),
    "best": ("sgcls", "motifs", "gated", "linear", "+best", TINY_VIT),
    "transformer": ("sgcls", "transformer", "additive", "hfc"),
    "sha": ("predcls", "sha", "gated", "linear", "+late_spatial"),
    "gpsnet": ("sgcls", "gpsnet", "gated", "linear", "+eql_v2"),
    "tde": ("predcls", "motifs", "causal", "causal", "", [f"{RELATION}TDE", "True"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_file_predicts_as_its_model_does(bundle_of, name, tmp_path, same_process, capfd):
    session, predictor = exported(bundle_of(*MODELS[name]), tmp_path)
    for frame in frames():
        found, count = check_agreement(session, predictor, frame), len(frame.boxes)
        assert len(found["pairs"]) == count * (count - 1)
    assert "W:onnxruntime" not in capfd.readouterr().err


def test_a_pair_filter_is_part_of_the_file(bundle_of, tmp_path, same_process):
    bundle = bundle_of("predcls", options="+pair_filter", more=[f"{RELATION}PAIR_FILTER.KEEP", "7"])
    session, predictor = exported(bundle, tmp_path)
    for frame in frames():
        found, count = check_agreement(session, predictor, frame), len(frame.boxes)
        assert len(found["pairs"]) == min(7, count * (count - 1))


def test_the_ready_model_keeps_the_chosen_predicates_and_their_names(tmp_path, same_process):
    chosen = ["wearing", "on", "holding"]
    flags = "--task=predcls", f"--predicates={','.join(chosen)}"
    session, predictor = exported(None, tmp_path, *flags, predicates=chosen)

    assert json.loads(metadata(session)["predicates"])[1:] == chosen
    assert json.loads(metadata(session)["objects"]) == list(predictor.vocabulary.objects)
    assert [given.name for given in session.get_inputs()] == ["image", "boxes", "labels"]
    for frame in frames(len(predictor.vocabulary.objects)):
        check_agreement(session, predictor, frame)


def test_look_alike_pairs_get_different_predicates(bundle_of, tmp_path, same_process):
    session, predictor = exported(bundle_of("predcls", RELATION_NMS="released"), tmp_path)
    few = Frame.random(200, 260, 4, 4)
    doubled = Frame(few.rgb, np.r_[few.boxes, few.boxes[:3] + 2], np.r_[few.labels, few.labels[:3]])

    found = check_agreement(session, predictor, doubled)

    assert (found["predicates"] != found["predicate_scores"][:, 1:].argmax(axis=1) + 1).any()
    for frame in frames()[:3]:
        check_agreement(session, predictor, frame)


def test_the_papers_detector_and_union_kernel(bundle_of, tmp_path, monkeypatch, same_process):
    monkeypatch.setattr(features, "LARGE", 1)
    more = ["MODEL.INCLUSIVE_BOXES", "True", "MODEL.RPN.POST_NMS_TOPK_TEST", "20"]
    bundle = bundle_of("sgdet", classifier="hp", more=more)
    for task, some in (("sgdet", frames()[1:]), ("predcls", frames())):
        session, predictor = exported(bundle, tmp_path, f"--task={task}", "--overwrite")
        assert isinstance(predictor.model.relation_head.regions.union.reduce, FourierConv)
        for frame in some:
            check_agreement(session, predictor, frame)


def test_a_detector_that_finds_nothing_gives_empty_outputs(bundle_of, tmp_path, same_process):
    bundle = bundle_of("sgdet", more=["MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.99"])
    found = check_agreement(*exported(bundle, tmp_path), BLANK)
    assert [len(values) for values in found.values()] == [0] * 7


def test_the_example_prints_the_predictors_triples(sgdet_run, tmp_path, monkeypatch, capsys):
    path, photo = tmp_path / "new" / "model.onnx", tmp_path / "photo.png"
    Image.fromarray((frame := frames()[-1]).rgb).save(photo)
    assert export(sgdet_run / "model", path, "--top-k=7") == 0
    predictor = SceneGraphPredictor(sgdet_run / "model", precision="fp32", top_k=7, device="cpu")
    assert len(check_agreement(open_file(path), predictor, frame)["pairs"]) == 7
    triples = predictor(photo).triples()[:5]
    capsys.readouterr()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["run_onnx.py", str(path), str(photo)])
        for name in ("torch", "detectron2", "sgg_d2", "onnx"):
            patch.setitem(sys.modules, name, None)
        runpy.run_path(str(ROOT / "examples/run_onnx.py"))

    lines = capsys.readouterr().out.splitlines()
    assert [line.split(maxsplit=1)[1] for line in lines] == [" ".join(x) for x in triples]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "view",
    [
        View(96, 128, "RGB"),
        View(60, 100, "BGR", inclusive=True),
        View(0, 0, "RGB", fixed=(64, 48)),
        View(0, 0, "BGR"),
    ],
)
def test_the_files_resize_is_pillows_to_the_bit(view, tmp_path):
    class Resize(torch.nn.Module):
        def forward(self, rgb):
            return traced_pixels(view, rgb)

    options = {"input_names": ["rgb"], "dynamic_axes": {"rgb": [0, 1]}, "opset_version": OPSET}
    example = (torch.tensor(BLANK.rgb),)
    with pytest.warns((UserWarning, torch.jit.TracerWarning, DeprecationWarning)):
        torch.onnx.export(Resize(), example, tmp_path / "resize.onnx", dynamo=False, **options)
    session, rng = open_file(tmp_path / "resize.onnx"), np.random.default_rng(0)
    for size in [(1, 1), (2, 500), (64, 64), *rng.integers(5, 400, (20, 2))]:
        rgb = rng.integers(256, size=(*size, 3), dtype=np.uint8)
        np.testing.assert_array_equal(session.run(None, {"rgb": rgb})[0], view.pixels(rgb))


def test_large_weights_go_beside_the_file(predcls_run, tmp_path, monkeypatch, same_process):
    monkeypatch.setattr(writing, "ONE_FILE", 0)
    monkeypatch.chdir(tmp_path)
    (data := tmp_path / "model.onnx.data").write_text("earlier")
    assert export(predcls_run / "model", "model.onnx") == 2
    assert data.read_text() == "earlier"

    session, predictor = exported(predcls_run / "model", tmp_path, "--overwrite")

    assert sorted(tmp_path.iterdir()) == [tmp_path / "model.onnx", data]
    assert data.stat().st_size > (tmp_path / "model.onnx").stat().st_size
    assert data.stat().st_mode == (tmp_path / "model.onnx").stat().st_mode
    check_agreement(session, predictor, frames()[2])


@pytest.fixture
def refusal(tmp_path, capsys):
    """Return the error of an export, after checking that it left the folder as it was."""

    def message(bundle, *flags, names=("new.onnx", "kept.onnx"), status=2):
        (folder := tmp_path / "out").mkdir(exist_ok=True)
        (kept := folder / "kept.onnx").write_text("earlier")
        for name in names:
            assert export(bundle, folder / name, "--overwrite", *flags) == status
            assert list(folder.iterdir()) == [kept]
            assert kept.read_text() == "earlier"
        return capsys.readouterr().err

    return message


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"context": "vctree"}, "the vctree context"),
        ({"classifier": "hp", "options": "+dtp"}, " dtp prompts"),
        ({"classifier": "hp", "options": "+edtp"}, " edtp prompts"),
    ],
)
def test_what_onnx_cannot_express_is_refused_by_name(bundle_of, refusal, parts, named):
    assert named in refusal(bundle_of("predcls", **parts))


def test_a_task_beyond_the_model_is_refused(predcls_run, refusal):
    assert "trained for predcls" in refusal(predcls_run / "model", "--task=sgdet")


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_names_its_command(predcls_run, refusal, package, monkeypatch):
    monkeypatch.setattr("sgg_d2.errors.find_spec", lambda x: None if x == package else find_spec(x))
    assert f"pip install {package}\n" in refusal(predcls_run / "model")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda logits: logits.digamma(), "aten::digamma"),
        (lambda logits: logits if len(logits) == 12 else -logits, "off. A part that branches"),
    ],
    ids=["an unknown operator", "a branch on the number of pairs"],
)
def test_a_part_that_traces_wrongly_is_refused(
    predcls_run, refusal, spoil, cause, monkeypatch, same_process
):
    forward = LinearClassifier.forward
    monkeypatch.setattr(LinearClassifier, "forward", lambda *inputs: spoil(forward(*inputs)))
    error = refusal(predcls_run / "model", names=["kept.onnx"])
    assert "classifier linear" in error
    assert cause in error


def test_an_interrupted_export_leaves_nothing(predcls_run, refusal, monkeypatch):
    monkeypatch.setattr(checking, "run_file", lambda *_: signal.raise_signal(signal.SIGTERM))
    refusal(predcls_run / "model", names=["new.onnx"], status=143)


def test_an_existing_file_or_folder_is_left_alone(predcls_run, tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_text("earlier")
    assert export(predcls_run / "model", path) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert export(predcls_run / "model", tmp_path, "--overwrite") == 2
    assert "is a folder" in capsys.readouterr().err
    assert path.read_text() == "earlier"


def real_frames(num_classes):
    """A test photo of GQA and its most crowded one. The labels only have to be in range."""
    folder = SHARED / "photos/gqa200"
    data = read_json(folder / "test.json")
    for_image = [
        (image, [x for x in data["annotations"] if x["image_id"] == image["id"]])
        for image in data["images"]
    ]
    for image, objects in (for_image[1], max(for_image, key=lambda each: len(each[1]))):
        boxes = np.array([x["bbox"] for x in objects], np.float32)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([x["category_id"] % num_classes for x in objects])
        yield Frame(read_image(folder / "images" / image["file_name"]), boxes, labels)


@needs_shared
@pytest.mark.parametrize("model", ["hp_motifs", "penet"])
@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_the_papers_models(model, task, tmp_path, request):
    if not request.config.getoption("--all-cases"):
        pytest.skip("runs with --all-cases")
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))  # 4 GB
    name, official, bundle = f"{model}_{task}", tmp_path / "official.pth", tmp_path / "bundle"
    torch.save(make_checkpoint(name), official)
    settings = read_json(CASES / name / "case.json")["config"]
    flags = [f"--names={NAMES}", f"--task={task}", f"--output={bundle}"]
    flags += [str(word) for pair in settings.items() for word in pair]
    assert main(["convert", str(official), *flags]) == 0

    start = time.monotonic()
    session, predictor = exported(bundle, tmp_path)
    size = sum(file.stat().st_size for file in tmp_path.glob("model.onnx*"))
    print(f"{name}: {size / 1e6:.0f} MB, exported and loaded in {time.monotonic() - start:.0f} s")

    for frame in [*real_frames(150), Frame.random(411, 277, 1, 150)]:
        check_agreement(session, predictor, frame, tolerance=1e-3)
    if task == "sgdet":  # these weights find tied boxes all over a blank, and rounding picks some
        assert all(np.isfinite(values).all() for values in run(session, BLANK).values())
    else:
        check_agreement(session, predictor, BLANK)
