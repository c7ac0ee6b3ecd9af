import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import annotation_file, image_labels, read_json, write_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import AnnotationError, Annotations, read_annotations
from sgg_d2.formats.folder import read_folder
from sgg_d2.formats.images import find_files, read_image, read_size
from sgg_d2.labels import Vocabulary
from sgg_d2.statistics import TrainingStatistics

TRIPLES = {("man", "riding", "horse"), ("man", "wearing", "hat")}


def triples(annotations):
    objects, predicates = annotations.vocabulary.objects, annotations.vocabulary.predicates
    return {(objects[s], predicates[p], objects[o]) for s, o, p in annotations.images[0].triplets}


def test_boxes_become_corners_and_names_follow_their_ids(tmp_path):
    annotations = read_annotations(write_json(tmp_path / "a.json", annotation_file()))
    assert annotations.images[0].boxes[0].tolist() == [10, 5, 20, 25]
    assert annotations.vocabulary == Vocabulary.of(["man", "horse", "hat"], ["riding", "wearing"])
    assert triples(annotations) == TRIPLES


@given(rng=st.randoms(), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_order_id_types_and_encoding_change_nothing(tmp_path_factory, rng, encoding):
    content = annotation_file()
    for records in content.values():
        rng.shuffle(records)
        for record in records:
            record |= {k: str(v) for k, v in record.items() if "id" in k and rng.random() < 0.5}
    path = tmp_path_factory.getbasetemp() / "shuffled.json"
    path.write_text(json.dumps(content), encoding=encoding)
    annotations = read_annotations(path)
    assert triples(annotations) == TRIPLES
    assert annotations.vocabulary.predicates[1:] == ("riding", "wearing")


def test_reindexing_goes_by_name_and_refuses_unknown_ones(tmp_path):
    annotations = read_annotations(write_json(tmp_path / "a.json", annotation_file()))
    other = Vocabulary.of(["hat", "dog", "man", "horse"], ["wearing", "near", "riding"])
    assert triples(annotations.reindexed(other)) == TRIPLES
    with pytest.raises(InputError, match="does not know 'hat', 'riding'"):
        annotations.reindexed(Vocabulary.of(["man", "horse"], ["wearing"]))


def test_every_fault_is_listed_with_its_record(tmp_path):
    content = annotation_file()
    content["rel_annotations"][0]["object_id"] = 99
    content["rel_annotations"][1]["predicate_id"] = 5
    content["annotations"] += [
        {"id": 10, "image_id": 1, "category_id": 3, "bbox": [0, 0, 1, 1]},
        {"id": 13, "image_id": 1, "category_id": 3, "bbox": [0, 0, float("nan"), 1]},
        {"id": 14, "image_id": 2, "category_id": 3, "bbox": [0, 0, 1, 1]},
        {"id": 15, "image_id": 1, "category_id": 3, "bbox": [9, 9, -4, 1]},
    ]
    with pytest.raises(AnnotationError) as caught:
        read_annotations(write_json(tmp_path / "a.json", content))
    expected = [
        "same id",
        "bbox[2]",
        "id 14, image_id 2",
        "negative",
        "object_id 99",
        "predicate_id 5",
    ]
    for fault, phrase in zip(caught.value.faults, expected, strict=True):
        assert "a.json" in fault and phrase in fault


@pytest.mark.parametrize("text", ["", "<html>", "[]", '{"images": []}', '{"images": 3}'])
def test_other_files_are_refused_by_name(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=r"a\.json"):
        read_annotations(tmp_path / "a.json")


def test_check_data_finds_missing_resized_and_cut_images(tmp_path, capsys):
    write_json(tmp_path / "train.json", annotation_file())
    (tmp_path / "images").mkdir()
    assert main(["check-data", str(tmp_path)]) == 2
    assert "no such image" in capsys.readouterr().err
    Image.new("RGB", (48, 64)).save(tmp_path / "images/a.jpg")
    assert main(["check-data", str(tmp_path)]) == 2
    assert "is 48x64, but its record says 64x48" in capsys.readouterr().err
    Image.new("RGB", (64, 48)).save(tmp_path / "images/a.jpg")
    assert main(["check-data", str(tmp_path)]) == 0
    assert list(read_folder(tmp_path).splits) == ["train"]
    (tmp_path / "images/a.jpg").write_bytes((tmp_path / "images/a.jpg").read_bytes()[:-30])
    assert main(["check-data", str(tmp_path)]) == 2
    assert "truncated" in capsys.readouterr().err


def test_an_empty_box_is_dropped_with_its_relations_and_counted():
    boxes = [[0, 0, 9, 9], [5, 5, 5, 9], [20, 20, 30, 30]]
    image = image_labels(boxes, [0, 1, 2], [[0, 2, 1], [1, 2, 1], [2, 2, 1]])
    kept = image.for_training()
    assert kept.classes.tolist() == [0, 2]
    assert kept.relations.tolist() == [[0, 1, 1]]
    assert image.relations[0].tolist() == [0, 2, 1]
    summary = TrainingStatistics([image], Vocabulary.of("abc", ["on"])).summary()
    assert (summary["empty boxes"], summary["unusable relations"]) == (1, 2)


def test_photos_are_read_upright_and_as_rgb(tmp_path):
    gray = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.rot90(gray)).save(tmp_path / "turned.tif", exif=exif)
    Image.fromarray(gray.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(gray).convert("RGBA").save(tmp_path / "alpha.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path), np.dstack([gray] * 3)), path.name
        assert read_size(path) == (3, 2)


def test_linked_folders_are_searched_but_not_in_circles(tmp_path):
    for name in ("in/a.jpg", "elsewhere/b.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    assert list(find_files(tmp_path / "in")) == [tmp_path / "in/a.jpg", tmp_path / "in/more/b.jpg"]


@given(st.data())
def test_reindexing_and_dropping_objects_keep_every_other_triple(data):
    count = data.draw(st.integers(1, 6))
    index = st.integers(0, count - 1)
    rows = data.draw(st.lists(st.tuples(index, index, st.integers(1, 3))))
    keep = np.array(data.draw(st.lists(st.booleans(), min_size=count, max_size=count)))
    names = Vocabulary.of("abcdef", "pqr")
    other = Vocabulary.of(*(data.draw(st.permutations(x)) for x in ("abcdefg", "pqrs")))
    image = image_labels([[0, 0, 9, 9]] * count, range(count), rows).select_objects(keep)
    assert triples(Annotations(Path(), names, [image]).reindexed(other)) == {
        (names.objects[s], names.predicates[p], names.objects[o])
        for s, o, p in rows
        if keep[s] and keep[o]
    }


def test_one_check_lists_the_faults_of_records_and_of_photos_by_image(tmp_path, capsys):
    content = annotation_file()
    content["rel_annotations"][0] = {"subject_id": 10, "object_id": 99, "predicate_id": 2}
    content["rel_annotations"][1]["predicate_id"] = 5
    content["annotations"].append(content["annotations"][0])
    write_json(tmp_path / "train.json", content)
    (tmp_path / "val.json").write_text("{")
    (tmp_path / "images").mkdir()
    Image.new("RGB", (9, 9)).save(tmp_path / "images/a.jpg")
    training = ["train", f"--data={tmp_path}", f"--output={tmp_path / 'run'}"]
    for command in (["check-data", str(tmp_path)], training):
        assert main(command) == 2
        *of_train, of_val = (x for x in capsys.readouterr().err.splitlines() if x.startswith("  "))
        causes = ["same id", "object_id 99", "predicate_id 5", "is 9x9"]
        assert all(c in x and "a.jpg" in x for c, x in zip(causes, of_train, strict=True))
        assert "val.json: not valid JSON" in of_val


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", lambda x: x | {"bbox": [n / 64 for n in x["bbox"]]}, "shares of the image"),
        ("annotations", lambda x: x | {"bbox": [40, 30, 60, 45]}, "would fit as corners"),
        ("rel_categories", lambda x: x["name"], "might count from 0 or 1"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, key, change, cause):
    content = annotation_file()
    content[key] = [change(record) for record in content[key]]
    with pytest.raises(InputError, match=cause):
        read_annotations(write_json(tmp_path / "a.json", content))


def test_sgg_benchmarks_layout_as_windows_saves_it_trains_the_same_model(
    train, predcls_run, data, tmp_path
):
    for split, name in {"train": "train", "val": "valid", "test": "test"}.items():
        content = read_json(data / f"{split}.json") | {"info": {"by": "Zoë"}}
        (tmp_path / name / "写真").mkdir(parents=True)
        for image in content["images"]:
            shutil.copy(data / "images" / image["file_name"], tmp_path / name / "写真")
            image["file_name"] = f"写真\\{image['file_name']}"
        for record in content["annotations"]:
            record |= {"id": str(record["id"]), "segmentation": [[1, 2]], "area": float("nan")}
        text = json.dumps(content, indent=1, ensure_ascii=False)
        (tmp_path / name / "_annotations.coco.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert train(tmp_path / "run", "--task=predcls", "SOLVER.MAX_ITER", "30", data=tmp_path) == 0
    for name in ("val_metrics.json", "test_metrics.json", "data.json"):
        assert read_json(tmp_path / "run" / name) == read_json(predcls_run / name)


def test_the_summary_counts_names_and_the_labels_are_drawn(data, tmp_path, capsys):
    assert main(["check-data", str(data), f"--draw={tmp_path}", "--max-images=1"]) == 0
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    splits = [read_json(data / f"{split}.json") for split in ("train", "val", "test")]
    on = next(x["id"] for x in splits[0]["rel_categories"] if x["name"] == "on")
    counts = [sum(x["predicate_id"] == on for x in split["rel_annotations"]) for split in splits]
    assert ["on", *map(str, counts)] in table
    assert sorted(path.parent.name for path in tmp_path.rglob("*.png")) == ["test", "train", "val"]
