"""The readers of the field's datasets, and weights from detectron2's model zoo."""

import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import build_model
from helpers import SHARED, needs_shared, read_json, write_json
from PIL import Image

import sgg_d2.data  # noqa: F401 (registers the datasets)
from sgg_d2.catalog import labels_of, vocabulary_of
from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.cli import main, train_net
from sgg_d2.data.novel import register_novel_splits
from sgg_d2.errors import InputError
from sgg_d2.formats.benchmarks import BENCHMARKS, visual_genome
from sgg_d2.settings import load_config

FORMATS = SHARED / "formats"


def write_visual_genome(root):
    """Twelve training images, the first without boxes and the second without relations."""
    (root / "VG_100K").mkdir(parents=True)
    ids = [1592, *range(13)]
    write_json(
        root / "image_data.json", [{"image_id": i, "width": 512, "height": 256} for i in ids]
    )
    names = {"label_to_idx": {"man": 1, "hat": 2}, "predicate_to_idx": {"on": 1, "wearing": 2}}
    write_json(root / "VG-SGG-dicts.json", names)
    rows = np.arange(13)
    with h5py.File(root / "VG-SGG.h5", "w") as file:
        file["split"] = np.where(rows == 12, 2, 0)
        file["img_to_first_box"], file["img_to_last_box"] = np.where(
            rows > 0, [2 * rows, 2 * rows + 1], -1
        )
        file["img_to_first_rel"] = file["img_to_last_rel"] = np.where(rows > 1, rows, -1)
        file["boxes_1024"] = np.tile(np.int32([[100, 100, 51, 41], [1000, 2, 100, 7]]), (13, 1))
        file["labels"] = np.tile([[1], [2]], (13, 1))
        file["relationships"], file["predicates"] = (
            np.c_[2 * rows, 2 * rows + 1],
            np.full((13, 1), 2),
        )
    for image_id in ids:
        Image.new("RGB", (512, 256)).save(root / f"VG_100K/{image_id}.jpg")


def test_vg1800s_files_give_the_novel_split(tmp_path, monkeypatch):
    write_visual_genome(root := tmp_path / "vg")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    names = {"label_to_idx": {"hat": 1, "man": 2}, "predicate_to_idx": {"on": 1, "atop": 2}}
    write_json(root / "VG-dicts.json", names)
    with h5py.File(shutil.copy(root / "VG-SGG.h5", root / "VG.h5"), "r+") as file:
        file["split"][10:12] = [1, 2]  # so its test photos are 11, which VG150 trains on, and 12
    assert [record["image_id"] for record in DatasetCatalog.get("vg1800_val")] == ["10"]

    register_novel_splits(load_config("VG/npg"))

    (image,) = labels_of("novel")
    assert (image.image_id, vocabulary_of("novel").predicates[1:]) == ("12", ("atop",))
    assert image.triplets.tolist() == [[1, 0, 1]]  # by VG150's numbers: a hat atop a man


def test_visual_genome_splits_and_boxes(tmp_path, monkeypatch):
    write_visual_genome(tmp_path / "vg")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    monkeypatch.setattr(visual_genome, "VAL_IMAGES", 3)
    ids = {
        s: [r["image_id"] for r in DatasetCatalog.get(f"vg150_{s}")]
        for s in BENCHMARKS["vg150"].splits
    }
    assert (ids["val"], ids["train"][0], ids["detector_train"][0], ids["test"]) == (
        ["2", "3", "4"],
        "5",
        "4",
        ["12"],
    )
    (record,) = DatasetCatalog.get("vg150_test")
    # 74.5 and 79.5 are truncated, and so is -1.5 to -1; then the boxes are halved and clipped.
    assert [item["bbox"] for item in record["annotations"]] == [
        [37, 39.5, 62.5, 60],
        [475, 0, 511, 3],
    ]
    assert record["relations"] == [[0, 1, 2]]
    assert vocabulary_of("vg150_test").objects == ("man", "hat")


def test_check_data_holds_visual_genome_to_its_standard_splits(tmp_path, monkeypatch, capsys):
    write_visual_genome(tmp_path)
    assert main(["check-data", str(tmp_path)]) == 0
    (tmp_path / "VG_100K/7.jpg").unlink()
    assert main(["check-data", str(tmp_path)]) == 2
    assert "lacks 1 photo(s): VG_100K/7.jpg" in capsys.readouterr().err
    monkeypatch.setattr(visual_genome, "IMAGES", 13)
    assert main(["check-data", str(tmp_path)]) == 2
    assert "57723" in capsys.readouterr().err


@pytest.mark.parametrize("name", BENCHMARKS)
def test_missing_data_is_named_with_its_source(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(InputError, match=r"is missing\. The folder .* must hold"):
        DatasetCatalog.get(f"{name}_train")


def test_a_paper_config_without_its_data_says_where_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    MetadataCatalog.pop("vg150_train", None)  # another test may have loaded it
    assert train_net.main(["--config-file=VG/penet", "OUTPUT_DIR", str(tmp_path / "run")]) == 2
    message = capsys.readouterr().err
    assert "VG-SGG-with-attri.h5 is missing" in message and "https://" in message


def test_open_images_is_numbered_from_zero(tmp_path):
    (tmp_path / "annotations").mkdir()
    write_json(
        tmp_path / "annotations/categories_dict.json", {"obj": ["a", "b"], "rel": ["at", "on"]}
    )
    image = {
        "img_fn": "f0",
        "img_size": [20, 10],
        "bbox": [[0, 0, 5, 5], [2, 2, 20, 10]],
        "det_labels": [1, 0],
        "rel": [[1, 0, 0]],
    }
    for split in ("train", "val", "test"):
        write_json(tmp_path / f"annotations/vrd-{split}-anno.json", [image])
    (labels,) = BENCHMARKS["oiv6"].read(tmp_path)["val"].images
    assert (labels.file_name, labels.boxes[1].tolist()) == ("images/f0.jpg", [2, 2, 19, 9])
    assert labels.triplets.tolist() == [[0, 1, 1]]


def counts(annotations):
    return len(annotations.images), sum(len(image.relations) for image in annotations.images)


@needs_shared
def test_a_third_partys_hdf5_set_loads_whole():
    splits = BENCHMARKS["vg150"].read(FORMATS / "vg-layout-third-party")
    assert [len(splits[name].images) for name in ("train", "val", "test")] == [3295, 366, 754]
    assert sum(counts(splits[name])[1] for name in ("train", "val", "test")) == 110_772


@needs_shared
def test_vrd_loads_whole():
    for name, split in BENCHMARKS["vrd"].read(FORMATS / "vrd").items():
        raw = read_json(FORMATS / f"vrd/annotations_{name}.json").values()
        assert counts(split) == (sum(map(bool, raw)), sum(map(len, raw)))
    image = split.images[0]
    assert image.boxes[image.relations[0, 0]].tolist() == [788, 271, 873, 355]


@needs_shared
def test_gqa_loads_whole(tmp_path):
    shutil.copy(FORMATS / "gqa/GQA_200_ID_Info.json", tmp_path)
    for name in ("Train", "Test"):
        shutil.copyfile(FORMATS / "gqa/GQA_200_Test.slice.json", tmp_path / f"GQA_200_{name}.json")
    split = BENCHMARKS["gqa200"].read(tmp_path)["test"]
    raw = read_json(tmp_path / "GQA_200_Test.json")["relationships_all"]
    assert counts(split) == (100, sum(map(len, raw)))
    subject, object_, predicate = split.images[0].triplets[1]
    names = split.vocabulary
    assert (names.objects[subject], names.predicates[predicate], names.objects[object_]) == (
        "person",
        "wearing",
        "shirt",
    )


NARROW = """
    MODEL.DEVICE cpu MODEL.WORD_VECTORS.SOURCE random MODEL.ROI_HEADS.NUM_CLASSES 4
    MODEL.RESNETS.DEPTH 50 MODEL.RESNETS.RES2_OUT_CHANNELS 16 MODEL.RESNETS.WIDTH_PER_GROUP 1
    MODEL.FPN.OUT_CHANNELS 8 MODEL.ROI_BOX_HEAD.FC_DIM 16 MODEL.RELATION.FC_DIM 16
    MODEL.RELATION.CONTEXT.HIDDEN_DIM 8 MODEL.PIXEL_STD [60,60,60] TEST.DETECTIONS_PER_IMAGE 5
    INPUT.MIN_SIZE_TRAIN [128] INPUT.MIN_SIZE_TEST 128 DATALOADER.NUM_WORKERS 0
    SOLVER.MAX_ITER 2 SOLVER.IMS_PER_BATCH 2 SOLVER.BASE_LR 1e-9
""".split()  # noqa: SIM905


def train_from(config, weights, data, tmp_path):
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(weights, protocol=2))
    places = [
        "MODEL.WEIGHTS",
        tmp_path / "zoo.pkl",
        "DATASETS.FOLDER",
        data,
        "OUTPUT_DIR",
        tmp_path,
    ]
    assert train_net.main(["--config-file", config, *NARROW, *map(str, places)]) == 0
    return read_checkpoint(tmp_path / "model")["model"]


def test_a_relation_head_trains_on_a_stock_detector(data, tmp_path):
    stock = [
        "MODEL.META_ARCHITECTURE",
        "GeneralizedRCNN",
        "MODEL.ROI_HEADS.NAME",
        "StandardROIHeads",
    ]
    state = build_model(load_config("zoo/motifs_r50_fpn", [*NARROW, *stock])).state_dict()
    arrays = {key: value.numpy() for key, value in state.items()}
    trained = train_from(
        "zoo/motifs_r50_fpn", {"model": arrays, "__author__": "zoo"}, data, tmp_path
    )
    torch.testing.assert_close({key: trained[key] for key in state}, dict(state))
    copy = trained["roi_heads.relation_head.regions.union.head.fc2.weight"]
    torch.testing.assert_close(copy, state["roi_heads.box_head.fc2.weight"])


def test_the_papers_detector_trains_from_a_caffe2_imagenet_file(data, tmp_path):
    trunk = build_model(load_config("VG/detector", NARROW)).backbone.bottom_up.state_dict()
    parts = {
        ".norm.weight": "_bn_s",
        ".norm.bias": "_bn_b",
        ".weight": "_w",
        ".shortcut": "_branch1",
        "stem.conv1_bn": "res_conv1_bn",
        "stem.": "",
    }
    parts |= {f".conv{number}": f"_branch2{letter}" for number, letter in enumerate("abc", start=1)}
    blobs = {"pred_w": np.zeros((1000, 8))}
    for key, value in trunk.items():
        for ours, theirs in parts.items():
            key = key.replace(ours, theirs)
        if "running" not in key:
            blobs[key.replace(".", "_")] = value.numpy()
    trained = train_from("VG/detector", {"blobs": blobs}, data, tmp_path)
    torch.testing.assert_close(
        {key: trained[f"backbone.bottom_up.{key}"] for key in trunk}, dict(trunk)
    )
