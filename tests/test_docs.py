"""The docs' links, configs and command lines."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT

from sgg_d2.checkpoint import ready
from sgg_d2.cli import build_parsers, main
from sgg_d2.engine.checks import check_settings
from sgg_d2.engine.combinations import check_combination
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
    return [shlex.split(line.replace("TASK", "sgdet"), comments=True) for line in lines]


@pytest.mark.parametrize("page", list(filter(commands_of, PAGES)), ids=lambda page: page.name)
def test_every_command_is_valid(page):
    for name, *arguments in commands_of(page):
        args = build_parsers()[1][name].parse_intermixed_args(arguments)
        if name == "train" and args.config and not ("$" in args.config or args.plugin):
            check_settings(load_config(args.config, args.opts))


def test_the_readmes_commands_run(data, photo, tiny, tiny_detr, tmp_path, monkeypatch):
    """Tiny networks stand in for those that would be downloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ready, "DETECTOR", tiny_detr)
    (tmp_path / "my_data").symlink_to(data)
    for folder in ("holiday", "new_photos"):
        (tmp_path / folder).mkdir()
        shutil.copy(photo, tmp_path / folder)
    small = ["MODEL.TIMM.NAME", "resnet10t", "MODEL.TIMM.PRETRAINED", "False"]
    small += ["SOLVER.DETECTOR.ITER_FACTOR", "0.1", "INPUT.MIN_SIZE_TRAIN", "[96]"]
    for words in commands_of(ROOT / "README.md"):
        assert main([*words, *[*tiny, *small] * (words[0] == "train")]) == 0, words
    assert {"out", "drawn", "report.html"} <= {path.name for path in tmp_path.iterdir()}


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
