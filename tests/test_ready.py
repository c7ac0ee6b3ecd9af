"""The ready model, detectors from Hugging Face, and objects and names that users bring."""

from unittest.mock import ANY

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import SHARED, needs_shared, read_json, read_lines, write_json
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.checkpoint import ready
from sgg_d2.cli import main

BLANK = Image.new("RGB", (640, 480))
RIDER = [[270, 40, 380, 290], [150, 150, 500, 460]]
BOXES = [[10, 20, 50, 60], [5, 70, 120, 120], [60, 10, 90, 40]]


@pytest.fixture(scope="module")
def predictor(tiny_detr):
    return SceneGraphPredictor(detector=tiny_detr, precision="fp32")


@pytest.fixture
def layout(layout_run, tiny_clip):
    def load(**options):
        options = {"text_encoder": tiny_clip, "precision": "fp32"} | options
        return SceneGraphPredictor(layout_run / "model", **options)

    return load


def test_it_is_small_and_knows_a_rider(predictor):
    assert sum(path.stat().st_size for path in ready.BUNDLE.iterdir()) < 15e6
    graph = predictor(BLANK, RIDER, ["person", "horse"])
    assert graph.highlights().triples() == [("person", "riding", "horse")]


@needs_shared
def test_it_keeps_its_recall_on_gqa200(tmp_path):
    folder, lines = SHARED / "photos/gqa200", tmp_path / "graphs.jsonl"
    flags = [f"--boxes={folder / 'val.json'}", f"--output={lines}", "--quiet"]
    assert main(["predict", str(folder / "images"), *flags]) == 0
    files = [f"--annotations={folder / 'val.json'}", f"--predictions={lines}"]
    assert main(["evaluate", *files, "--task=predcls", f"--output={tmp_path / 'out.json'}"]) == 0
    assert read_json(tmp_path / "out.json")["R@50"] > 52


def test_detections_are_those_of_transformers_own_pipeline(predictor, tiny_detr, photo):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    image = Image.open(photo).resize((200, 150))
    network = AutoModelForObjectDetection.from_pretrained(tiny_detr)
    processor = AutoImageProcessor.from_pretrained(tiny_detr)
    outputs = network(**processor(image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0, [(150, 200)])
    theirs = found["boxes"].detach().numpy().clip(0, [200, 150] * 2)

    graph = predictor(image)
    assert len(graph.labels) > 1 and "N/A" not in graph.labels
    for box, label in zip(graph.boxes, graph.labels, strict=True):
        gaps = np.abs(theirs - box).max(axis=1)
        assert gaps.min() < 2
        assert network.config.id2label[found["labels"][gaps.argmin()].item()] == label


def test_boxes_without_labels_are_named_by_the_detector(predictor, photo):
    found = predictor(photo)
    named = predictor(photo, [found.boxes[0].tolist(), [0, 0, 0, 0]])
    assert named.labels[0] == found.labels[0]
    assert named.instances.scores.tolist() == pytest.approx(
        [found.instances.scores[0], 0], abs=1e-4
    )


def test_a_detector_serves_a_model_of_fixed_classes_with_those_that_both_have(
    predcls_run, tiny_detr, photo
):
    predictor = SceneGraphPredictor(predcls_run / "model", detector=tiny_detr)
    assert set(predictor(photo, BOXES).labels) == {"ball"}


def test_what_is_no_detector_is_refused_by_name(tiny_bert, photo, capsys):
    assert main(["predict", str(photo), "--detector", tiny_bert]) == 2
    assert f"could not load the detector {tiny_bert}" in capsys.readouterr().err


def test_instances_arrays_and_coco_results_give_one_graph(predictor, photo, tmp_path):
    names, classes, scores = ["horse", "person"], [1, 0, 1], [0.5, 0.75, 1]
    expected = predictor(photo, BOXES, ["person", "horse", "person"], scores).to_dict()
    assert [item["score"] for item in expected["objects"]] == scores
    instances = Instances(
        (128, 128),
        pred_boxes=Boxes(torch.tensor(BOXES)),
        pred_classes=torch.tensor(classes),
        scores=torch.tensor(scores),
    )
    assert predictor(photo, instances, class_names=names).to_dict() == expected
    arrays = map(np.array, (BOXES, classes, scores))
    assert predictor(photo, *arrays, class_names=names).to_dict() == expected

    image = {"id": 5, "file_name": photo.name, "width": 128, "height": 128}
    categories = [{"id": 19, "name": "horse"}, {"id": 1, "name": "person"}]
    results = [
        {"image_id": 5, "category_id": [19, 1][c], "bbox": [x, y, u - x, v - y], "score": score}
        for (x, y, u, v), c, score in zip(BOXES, classes, scores, strict=True)
    ]
    index = write_json(tmp_path / "coco.json", {"images": [image], "categories": categories})
    flags = [f"--boxes={write_json(tmp_path / 'results.json', results)}", "--precision=fp32"]
    command = ["predict", str(photo.parent), *flags, f"--output={tmp_path / 'graphs.jsonl'}"]
    assert main(command) == 2
    assert main([*command, f"--coco={index}"]) == 0
    assert read_lines(tmp_path / "graphs.jsonl") == [{"image_id": 5, "made_from": ANY} | expected]


def test_instances_of_a_resized_photo_or_without_names_are_refused(predictor, photo):
    fields = {"pred_boxes": Boxes(torch.tensor(BOXES)), "pred_classes": torch.tensor([0, 0, 0])}
    with pytest.raises(InputError, match="misplaced"):
        predictor(photo, Instances((800, 800), **fields), class_names=["person"])
    with pytest.raises(InputError, match="class_names"):
        predictor(photo, Instances((128, 128), **fields))


def test_new_names_are_read_as_text(layout, photo):
    """CLIP lowers its input, so a name in capitals is new and yet must score like the known one."""
    known = layout(predicates=["on", "inside"])(photo, BOXES, ["ball", "ring", "cone"])
    new = layout(predicates=["ON", "inside"])(photo, BOXES, ["Ball", "ring", "CONE"])
    assert new.labels == ["Ball", "ring", "CONE"]
    assert new.vocabulary.predicates[1:] == ("ON", "inside")
    torch.testing.assert_close(new.predicate_scores, known.predicate_scores)
    other = layout(predicates=["juggling", "inside"])(photo, BOXES, ["ball", "ring", "cone"])
    assert not torch.allclose(other.scores, known.scores)


def test_another_text_encoder_is_refused(tiny_clip):
    with pytest.raises(InputError, match="another text encoder"):
        SceneGraphPredictor(predicates=["juggling"], text_encoder=tiny_clip)


def test_hp_with_fixed_prompts_takes_free_text(train, tiny_clip, photo, tmp_path):
    no_bias = ["MODEL.RELATION.FREQUENCY_BIAS", "False"]
    assert train(tmp_path, "--task=predcls", *no_bias, options="+hp+bp_only+rp") == 0
    known, new = (
        SceneGraphPredictor(
            tmp_path / "model",
            predicates=[name, "inside"],
            text_encoder=tiny_clip,
            precision="fp32",
        )(photo, BOXES, ["ball"] * 3)
        for name in ("on", "ON")
    )
    torch.testing.assert_close(new.predicate_scores, known.predicate_scores)


def test_free_text_keeps_an_hp_models_balance(train, tiny_clip, tmp_path):
    keys = ["MODEL.RELATION.FREQUENCY_BIAS", "False", "MODEL.RELATION.BALANCE", "0.5"]
    assert train(tmp_path, "--task=predcls", *keys, options="+hp+bp_only+rp") == 0
    names = ["on", "hugging", "inside"]
    predictor = SceneGraphPredictor(tmp_path / "model", predicates=names, text_encoder=tiny_clip)
    balance = predictor.model.relation_head.balance
    assert balance.amount == 0.5 and balance.counts[0] > balance.counts[1] > balance.counts[2]


def test_any_model_chooses_among_its_own_predicates_and_refuses_others(predcls_run, photo):
    predictor = SceneGraphPredictor(predcls_run / "model", predicates=["inside"])
    assert set(predictor(photo, BOXES, ["ball"] * 3).predicate_names) == {"inside"}
    with pytest.raises(InputError, match=r"unknown predicate 'riding'.*Free text needs"):
        SceneGraphPredictor(predcls_run / "model", predicates=["riding"])
