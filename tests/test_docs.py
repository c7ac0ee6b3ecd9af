"""The docs' links, configs and command lines."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import cv2
import pytest
from helpers import ROOT

from sgg_d2.checkpoint import ready
from sgg_d2.cli import build_parsers, main
from sgg_d2.engine.checks import check_settings
from sgg_d2.engine.combinations import check_combination
from sgg_d2.outputs import unused_path
from sgg_d2.settings import load_config, shipped_options

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "datasets/README.md"]
EXPERIMENTS = (ROOT / "docs/experiments.md").read_text(encoding="utf-8")


def test_every_experiment_is_a_valid_config():
    rows = re.findall(r"`((?:VG|OpenImages|longtail)/\w[^`]*)`", EXPERIMENTS)
    assert len(rows) > 90
    for row in rows:
        name, *overrides = shlex.split(row)
        cfg = load_config(name, overrides)
        check_settings(cfg)
        check_combination(cfg, over_objects=name.startswith("longtail"))


def test_every_analysis_is_a_valid_command():
    commands = re.findall(r"`sgg-d2 (\w+) ([^`]* --[^`]*)`", EXPERIMENTS)
    assert len(commands) > 8
    for name, arguments in commands:
        build_parsers()[1][name].parse_intermixed_args(shlex.split(arguments))


def commands_of(page):
    """Return the arguments of each `sgg-d2` line in a page's shell blocks."""
    blocks = re.findall(r"(?s)```sh\n(.*?)```", page.read_text("utf-8"))
    lines = re.findall(r"(?m)^\S* *sgg-d2 (.*)", "".join(blocks).replace("\\\n", " "))
    return [shlex.split(line.replace("TASK", "predcls"), comments=True) for line in lines]


@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.name)
def test_every_command_is_valid(page):
    for name, *arguments in commands_of(page):
        args = build_parsers()[1][name].parse_intermixed_args(arguments)
        if name == "train" and args.config and not ("$" in args.config or args.plugin):
            check_settings(load_config(args.config, args.opts))


# Commands for GPUs, cameras, Visual Genome and released weights, and loops. They are only parsed.
ELSEWHERE = re.compile(r"--num-gpus|camera:|datasets/vg|\$")


@pytest.fixture
def desk(data, photo, sgdet_run, predcls_run, tiny_detr, tiny_clip, tmp_path, monkeypatch):
    """A working folder with all that the docs name. Tiny networks stand in for downloads."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ready, "DETECTOR", tiny_detr)
    links = {"examples": ROOT / "examples", "test.json": data / "test.json", "photo.jpg": photo}
    links |= dict.fromkeys(["my_data", "SET", "FOLDER"], data) | {"images": data / "images"}
    links |= {f"runs/{name}": predcls_run for name in ("motifs", "hp", "hp-i")}
    links |= {f"{name}/a.png": photo for name in ("holiday", "photos", "new_photos")}
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target)
    shutil.copytree(sgdet_run / "model", tmp_path / "run/model")
    video = cv2.VideoWriter("match.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 5, (128, 128))
    for _ in range(6):
        video.write(cv2.imread(str(photo)))
    video.release()
    return tmp_path


def runnable(page):
    return [words for words in commands_of(page) if not ELSEWHERE.search(" ".join(words))]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run(page, desk, tiny):
    small = ["MODEL.TIMM.NAME", "test_resnet", "MODEL.TIMM.SQUARE", "0"]
    small += ["MODEL.TIMM.PRETRAINED", "False"]
    small += ["SOLVER.DETECTOR.ITER_FACTOR", "0.1", "INPUT.MIN_SIZE_TRAIN", "[96]"]
    small += ["MODEL.RELATION.FREQUENCY_BIAS", "False"]
    for words in runnable(page):
        words = [word.replace("[riding, under]", "[next to, behind]") for word in words]
        outputs = [desk / b for a, b in pairwise(words) if a in ("--output", "--draw")]
        for path in filter(Path.exists, outputs):  # each example starts afresh
            path.rename(unused_path(path))
        overrides = ["SOLVER.MAX_ITER", "2"] if "--from" in words else [*tiny, *small]
        assert main([*words, *overrides * (words[0] == "train")]) == 0, words
        assert all(map(Path.exists, outputs))


def test_every_option_is_described():
    methods = (ROOT / "docs/methods.md").read_text(encoding="utf-8")
    assert [name for name in shipped_options() if f"`+{name}`" not in methods] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
