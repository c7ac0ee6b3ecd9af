"""Files that are damaged, hostile or too large: each is read or named, never a traceback."""

import gzip
import json
import random
import shutil
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import pytest
from helpers import annotation_file, write_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor, limits
from sgg_d2.cli import main
from sgg_d2.evaluation import evaluate_files
from sgg_d2.formats.coco_results import detected_sources
from sgg_d2.formats.dictionaries import read_dictionary
from sgg_d2.formats.images import read_image, read_size
from sgg_d2.settings import load_config

ODD_VALUES = [
    *(None, True, -1, 0, 3, 10**30, 1e308, 0.5, float("nan"), "", " ", "7", "\x00", "\ud800"),
    *([], {}, [[]], [1, 2, 3, 4], {"id": 1}, "__background__"),
]
RECORD = {
    "image_id": 1,
    "file_name": "a.jpg",
    "width": 64,
    "height": 48,
    "predicates": ["__background__", "riding", "wearing"],
    "objects": [
        {"box": box, "label": label, "score": 1}
        for label, box in {
            "man": [10, 5, 20, 25],
            "horse": [5, 20, 45, 45],
            "hat": [12, 1, 18, 6],
        }.items()
    ],
    "relations": [
        {
            "subject": 0,
            "object": 1,
            "predicate": "riding",
            "score": 1,
            "predicate_scores": [0, 1, 0],
        }
    ],
    "format_version": 1,
}


def mutated(content, rng):
    """Return JSON with a few values replaced, removed or repeated, and sometimes a byte changed."""
    content = json.loads(json.dumps(content))
    for _ in range(rng.randint(1, 3)):
        node = content
        while node:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
                node = node[key]
                continue
            if rng.random() < 0.2:
                del node[key]
            elif isinstance(node, list) and rng.random() < 0.3:
                node.append(node[key])
            else:
                node[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))
            break
    text = json.dumps(content).encode()
    return damaged(text, rng) if rng.random() < 0.2 else text


def damaged(data, rng):
    place = rng.randrange(min(len(data), rng.choice([100, 10**6])))
    return (
        data[:place] + rng.randbytes(rng.randint(0, 2)) + data[place + rng.choice([1, 2, 10**6]) :]
    )


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    write_json(folder / "truth.json", annotation_file())
    write_json(folder / "graphs.jsonl", RECORD)
    return folder


def score(truth, graphs, rng):
    task, protocol = rng.choice(["predcls", "sgcls", "sgdet"]), rng.choice(["vg", "openimages"])
    return json.dumps(
        evaluate_files(truth, graphs, task, truth, protocol=protocol), allow_nan=False
    )


READERS = {
    "annotations": (
        annotation_file(),
        lambda path, rng: score(path, path.with_name("graphs.jsonl"), rng),
    ),
    "predictions": (RECORD, lambda path, rng: score(path.with_name("truth.json"), path, rng)),
    "results": (
        [{"image_id": 1, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 0.5}],
        lambda path, _: detected_sources(path, path, path.with_name("truth.json"), "predcls"),
    ),
    "names": (
        {"label_to_idx": {"man": 1, "hat": 2}, "predicate_to_idx": {"on": 1}},
        lambda path, _: read_dictionary(path),
    ),
    "config": (
        {"_BASE_": "graphs.yaml", "SEED": 1, "MODEL": {"RELATION": {"CONTEXT": {"ARGS": {"A": 1}}}}}
        | {"SOLVER": {"STEPS": [1, 2], "BASE_LR": 0.1, "AMP": {"ENABLED": True}}},
        lambda path, _: load_config(path),
    ),
}


@pytest.mark.parametrize("kind", READERS)
@given(seed=st.integers(0, 2**32))
def test_a_mutated_file_is_read_or_named(scratch, kind, seed):
    (content, read), rng, path = READERS[kind], random.Random(seed), scratch / "mutated"
    write_json(scratch / "graphs.yaml", {"SEED": 2})
    read(write_json(path, content), rng)
    for _ in range(5):
        path.write_bytes(mutated(content, rng))
        try:
            read(path, rng)
        except InputError as error:
            assert str(scratch) in str(error)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@given(seed=st.integers(0, 2**32), kind=st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]))
def test_a_damaged_photo_is_read_at_its_size_or_named(scratch, seed, kind):
    path, exif = scratch / "photo", Image.Exif()
    exif[274] = 6
    Image.radial_gradient("L").resize((24, 16)).save(path, kind, exif=exif.tobytes())
    assert read_image(path).shape[1::-1] == read_size(path)
    path.write_bytes(damaged(path.read_bytes(), random.Random(seed)))
    with suppress(InputError):
        assert read_image(path).shape[1::-1] == read_size(path)


def test_postscript_named_as_a_photo_is_never_interpreted(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(InputError, match="of another kind"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "text",
    [
        "PLUGINS: [{code}]",
        "MODEL: {{PLUGINS: [{code}]}}",
        "MODEL: {{RELATION: {{CONTEXT: {{NAME: {code}}}}}}}",
        "MODEL: {{META_ARCHITECTURE: {code}}}",
        "SEED: !!python/object/apply:runpy.run_path [{code}]",
        "SEED: __import__('runpy').run_path('{code}')",
        "_BASE_: {code}",
    ],
)
def test_no_config_or_bundle_runs_code(sgdet_run, photo, data, tmp_path, capsys, text):
    code, bundle = tmp_path / "code.py", shutil.copytree(sgdet_run / "model", tmp_path / "model")
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = bundle / "config.yaml"
    config.write_text(config.read_text() + text.format(code=code))
    assert main(["predict", str(photo), f"--model={bundle}"]) == 2
    assert str(tmp_path) in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_model_with_nan_weights_predicts_nothing(predcls_run, photo):
    predictor = SceneGraphPredictor(predcls_run / "model")
    predictor.model.relation_head.classifier.linear.bias.data[2] = float("nan")
    with pytest.raises(InputError, match="NaN"):
        predictor(photo, [[0, 0, 9, 9]] * 2, ["ball"] * 2)


def png_of(width, height):
    """Return the start of a PNG, which is all that a refusal should read."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(999)))


def capped(*arguments):
    """Run a light command in 4 GB of address space, and return what it said."""
    cap = "import resource as r, sys; r.setrlimit(r.RLIMIT_AS, (2**32,) * 2)"
    code = f"{cap}; from sgg_d2.cli import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    content = annotation_file()
    truth = write_json(tmp_path / "truth.json", content)
    content["annotations"] += [content["annotations"][0] | {"id": f"x{n}"} for n in range(998)]
    write_json(tmp_path / "train.json", content)
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.jpg").write_bytes(png_of(16_000, 16_000))
    with (tmp_path / "val.json").open("wb") as file:
        file.truncate(limits.MAX_JSON_BYTES + 1)
    said = capped("check-data", tmp_path)
    for cause in ("1,001 objects", "250,000,000 pixels", "4,000,000,001 bytes"):
        assert cause in said

    content = annotation_file()
    content["rel_annotations"] = content["rel_annotations"][:1] * (limits.MAX_RELATIONS + 1)
    assert "100,001 relations" in capped("check-data", write_json(tmp_path / "a.json", content))

    levels = [f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    configs = {
        "1,000,001 bytes": "#" * 1_000_001,
        "aliases": f"SEED: [&a0 [1], {', '.join(levels)}]",
    }
    for cause, text in configs.items():  # `report` reads a run's config without torch
        (tmp_path / "config.yaml").write_text(text)
        assert cause in capped("report", tmp_path, f"--output={tmp_path / 'report.html'}")

    long, many = tmp_path / "long.jsonl.gz", tmp_path / "many.jsonl"
    long.write_bytes(gzip.compress(b"0," * 10**6) * 5000)
    write_json(many, RECORD | {"objects": RECORD["objects"] * 334})
    for path, cause in ((long, "512,000,000 bytes"), (many, "1,002 objects")):
        flags = [f"--annotations={truth}", f"--predictions={path}", "--task=sgdet"]
        assert cause in capped("evaluate", *flags)


def test_too_many_boxes_and_a_config_of_nested_aliases_are_refused(predcls_run, photo, tmp_path):
    with pytest.raises(InputError, match="1,001 objects"):
        SceneGraphPredictor(predcls_run / "model")(photo, [[0, 0, 9, 9]] * 1001, ["ball"] * 1001)
    levels = [f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "laughs.yaml").write_text(f"SEED: [&a0 [1], {', '.join(levels)}]")
    with pytest.raises(InputError, match="aliases"):
        load_config(tmp_path / "laughs.yaml")


def test_a_phones_largest_photo_is_within_the_limit(tmp_path):
    Image.new("1", (16_320, 12_240)).save(tmp_path / "large.png", compress_level=1)
    assert read_size(tmp_path / "large.png") == (16_320, 12_240)


def test_a_record_that_could_not_be_read_back_is_not_written(
    sgdet_run, photo, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("sgg_d2.formats.predictions.MAX_RECORD_BYTES", 100)
    flags = [f"--model={sgdet_run / 'model'}", f"--output={tmp_path / 'g.jsonl'}"]
    assert main(["predict", str(photo), *flags]) == 2
    assert "Lower --top-k" in capsys.readouterr().err
    assert (tmp_path / "g.jsonl").read_bytes() == b""
