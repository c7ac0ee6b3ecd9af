"""The docs' links, configs and command lines."""

import re
import shlex

import pytest
from helpers import ROOT

from sgg_d2.cli import build_parsers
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
