"""Choose a model's balance, or HP's ensemble weights, on val, and write a new bundle."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from sgg_d2.cli.arguments import add_plugins, add_precision
from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.evaluation import save_report
from sgg_d2.outputs import refuse_existing

VALUES = [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=Path, required=True, metavar="BUNDLE")
    add("--data", type=Path, required=True, metavar="DIR", help="a dataset folder with a val split")
    add("--output", type=Path, required=True, metavar="BUNDLE")
    add(
        "--set",
        choices=["balance", "ensemble", "both"],
        help="default: the ensemble if the model has one, and else the balance",
    )
    add(
        "--values",
        type=float,
        nargs="+",
        default=VALUES,
        help=f"for each ensemble weight; default: {VALUES}",
    )
    add("--metric", help="what to maximise (default: F@50, and for the ensemble MR@100)")
    add_precision(parser)
    add_plugins(parser)


def run(args: Namespace) -> None:
    require_detectron2()
    refuse_existing([args.output], "Choose another --output.")
    if not all(map(math.isfinite, args.values)):
        raise InputError(f"--values must be finite numbers, not {args.values}.")

    from sgg_d2.checkpoint import save_bundle
    from sgg_d2.experiments.splits import BundleOnSplit
    from sgg_d2.experiments.tuning import has_ensemble, tune_balance, tune_ensemble
    from sgg_d2.registry import load_plugins

    load_plugins(args.plugin)
    job = BundleOnSplit.open(args.model, args.data, "val", args.precision)
    what = args.set or ("ensemble" if has_ensemble(job) else "balance")
    results = {}
    if what != "balance":
        result = results["tuning.json"] = tune_ensemble(job, args.values, args.metric or "MR@100")
        _show(result, "alphas", [level.upper() for level in result["levels"]])
    if what != "ensemble":
        result = results["balance.json"] = tune_balance(job, args.metric or "F@50")
        _show(result, "balance", ["balance"])
    save_bundle(args.output, job.model, job.cfg, job.vocabulary)
    for name, result in results.items():
        save_report(result, args.output / name)
    print(f"Wrote {args.output}.")


def _show(result: dict[str, Any], key: str, headings: list[str]) -> None:
    k = result["metric"].partition("@")[2] or 100
    columns, rows = list(dict.fromkeys([f"R@{k}", f"mR@{k}", result["metric"]])), []
    for row in result["grid"]:
        marks = [mark for mark in ("before", "chosen") if result[mark] == row[key]]
        rows.append([*np.ravel(row[key]), *(row[name] for name in columns), " and ".join(marks)])
    formats = ["g"] * len(headings) + [".2f"] * len(columns)
    print(tabulate(rows, [*headings, *columns, ""], floatfmt=formats), end="\n\n")
