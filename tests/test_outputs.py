"""What is made of a graph: its highlights, and its text, tables and pictures."""

import csv
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import read_json, read_lines, write_json
from PIL import Image

from sgg_d2 import SceneGraph, SceneGraphPredictor
from sgg_d2.cli import main

ODD_NAMES = ["<script>", "=1+1", 'a"b', "50%_\\", "<b>&amp;", "\\N {x|y}"]


def graph_of(objects, relations):
    """Objects are (label, left edge, score), and relations (subject, predicate, object, score)."""
    keys = ("subject", "predicate", "object", "score")
    return SceneGraph.from_dict(
        {
            "width": 640,
            "height": 480,
            "objects": [{"label": n, "box": [x, 0, x + 99, 99], "score": p} for n, x, p in objects],
            "relations": [dict(zip(keys, row, strict=True)) for row in relations],
        }
    )


def svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_highlights_leave_out_what_repeats_or_is_unsure():
    objects = [("man", 0, 1), ("kite", 200, 1), ("man", 400, 1), ("man", 3, 0.9), ("hat", 9, 0.2)]
    relations = [
        (0, "holding", 1, 0.8),
        (3, "flying", 1, 0.7),  # a second box of the first man
        (1, "above", 0, 0.6),  # the same pair
        (2, "holding", 1, 0.4),  # a bystander
        (0, "next to", 2, 0.3),
        (0, "wearing", 4, 0.2),
    ]
    lines = graph_of(objects, relations).highlights().describe()
    assert lines == ["man 1  holding  kite", "man 1  next to  man 2"]


def test_two_people_and_one_table_are_three_nodes():
    objects = [("person", 0, 1), ("person", 200, 1), ("table", 100, 1)]
    graph = graph_of(objects, [(0, "at", 2, 0.5), (1, "at", 2, 0.5)])
    assert sorted(svg_texts(graph.to_svg())) == ["at", "at", "person 1", "person 2", "table"]
    network = graph.to_networkx()
    assert dict(network.nodes(data="label")) == {0: "person", 1: "person", 2: "table"}
    assert list(network.edges(data="predicate")) == [(0, 2, "at"), (1, 2, "at")]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_stay_text_in_graphviz(name):
    graph = graph_of([(name, 0, 1), ("cup", 200, 1)], [(0, name, 1, 0.5)])
    assert sorted(svg_texts(graph.to_svg())) == sorted([name, name, "cup"])


def test_a_record_read_back_is_the_same_record(predcls_run, photo):
    graph = SceneGraphPredictor(predcls_run / "model")(photo, [[1, 2, 30, 40]] * 2, ["ball"] * 2)
    record = graph.to_dict(scores=True)
    assert SceneGraph.from_dict(record).to_dict(scores=True) == record


def test_a_notebook_shows_the_drawing(predcls_run):
    predict = SceneGraphPredictor(predcls_run / "model")
    graph = predict(Image.new("RGB", (3000, 2000), "red"), [[9, 9, 900, 900]] * 2, ["ball"] * 2)
    pixels = np.asarray(Image.open(BytesIO(graph._repr_png_())))
    assert (np.abs(pixels - [255, 0, 0]).max(axis=2) < 9).mean() > 0.4
    assert len(graph.preview) < 50_000


def test_the_command_writes_every_output_with_names_as_text(
    layout_run, tiny_clip, data, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    content = read_json(data / "val.json")
    for category, name in zip(content["categories"], ["=1+1", "@x", "-1", "+\x1b[2J"], strict=True):
        category["name"] = name
    flags = f"""
        --model={layout_run / "model"} --text-encoder={tiny_clip} --predicates==HYPERLINK()
        --boxes={write_json(tmp_path / "boxes.json", content)}
        --output=graphs.jsonl --csv=graphs.csv --dot=dot --svg=svg --draw=drawn
    """
    assert main(["predict", str(data / "images"), *flags.split()]) == 0

    printed, records = capsys.readouterr().out, read_lines(tmp_path / "graphs.jsonl")
    assert "  =HYPERLINK()  " in printed and "\x1b" not in printed
    rows = list(csv.DictReader((tmp_path / "graphs.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["score"]) for row in rows] == [
        relation["score"] for record in records for relation in record["relations"]
    ]
    assert {row[key][0] for row in rows for key in ("subject", "predicate", "object")} == {"'"}
    assert "=HYPERLINK()" in svg_texts((tmp_path / "svg/val_0000.png.svg").read_text())
    assert [len(list((tmp_path / name).iterdir())) for name in ("dot", "svg", "drawn")] == [3] * 3


@pytest.mark.parametrize(("module", "arguments"), [("graphviz", "--dot=dot"), ("av", "clip.mp4")])
def test_a_missing_package_names_its_install_command(
    sgdet_run, photo, tmp_path, monkeypatch, capsys, module, arguments
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sgg_d2.errors.find_spec", lambda name: None if name == module else name)
    assert main(["predict", str(photo), arguments, f"--model={sgdet_run / 'model'}"]) == 2
    assert f"pip install {module}" in capsys.readouterr().err
