"""Render a report as one HTML file that needs no other."""

import hashlib
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_hex

from sgg_d2.analysis.axes import colors
from sgg_d2.evaluation.report import DESCRIPTIONS
from sgg_d2.report.contents import Report
from sgg_d2.report.curves import balance_charts, training_charts
from sgg_d2.report.gallery import FRAME, MAX_RELATIONS
from sgg_d2.report.groups import TASK_NAMES, differing_facts
from sgg_d2.report.judging import TOP_K
from sgg_d2.report.recalls import RecallTable
from sgg_d2.report.runs import Run, last_part

MAX_CONFUSIONS = 10
# Where a run keeps its files says nothing of how it was trained.
PLACES = {"OUTPUT_DIR", "DATALOADER.CACHE.DIR", "DATASETS.FOLDER"}
OF_THE_DATA = {"MODEL.RELATION.PREDICATE_COUNTS"}


def render_page(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("sgg_d2.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": _base64, "thousands": "{:,}".format}
    style, script = (
        (files("sgg_d2.report") / "templates" / name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    runs, photos = report.runs, report.photos
    palette = dict(zip(runs, map(to_hex, colors(len(runs))), strict=True))
    main = [group for group in report.groups if group.is_main]
    shown = {row.predicate for photo in photos for graph in photo.graphs for row in graph.rows}
    environment.globals |= {
        "report": report,
        "palette": palette,
        "settings": _differing_settings(runs),
        "main_groups": main,
        "differing": differing_facts(main),
        "charts": training_charts(palette),
        "balance_charts": balance_charts(report.judgements, palette),
        "recall_tables": [table for table in map(RecallTable.of, main) if table.rows],
        # The script knows predicates by number, so no name passes through it.
        "predicates": {name: number for number, name in enumerate(sorted(shown))},
        "descriptions": DESCRIPTIONS,
        "task_names": TASK_NAMES,
        "top_k": TOP_K,
        "max_confusions": MAX_CONFUSIONS,
        "max_relations": MAX_RELATIONS,
        "frame": FRAME,
    }
    digest = _base64(hashlib.sha256(script.encode()).digest())
    template = environment.get_template("page.html")
    return template.render(style=style, script=script, script_digest=digest)


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


def _differing_settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return each run's value of the config keys that they do not agree on."""
    keys = sorted({key for run in runs for key in run.config} - PLACES - OF_THE_DATA)
    values = {key: [run.config[key] for run in runs if key in run.config] for key in keys}
    return {
        key: [_without_paths(run.config.get(key, "not set")) for run in runs]
        for key in keys
        if any(value != values[key][0] for value in values[key])
    }


def _without_paths(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_without_paths, value))}]"
    text = str(value)
    return f"…/{last_part(text)}" if "/" in text or ":\\" in text else text
