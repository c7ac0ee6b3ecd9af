"""Choose HP's ensemble weights on val, and write them into a new bundle."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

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
        "--values",
        type=float,
        nargs="+",
        default=VALUES,
        help=f"for each weight; default: {VALUES}",
    )
    add("--metric", default="MR@100", help="what to maximise (default: MR@100)")
    add_precision(parser)
    add_plugins(parser)


def run(args: Namespace) -> None:
    require_detectron2()
    refuse_existing([args.output], "Choose another --output.")
    if not all(map(math.isfinite, args.values)):
        raise InputError(f"--values must be finite numbers, not {args.values}.")

    from sgg_d2.checkpoint import save_bundle
    from sgg_d2.experiments.splits import BundleOnSplit
    from sgg_d2.experiments.tuning import tune
    from sgg_d2.registry import load_plugins

    load_plugins(args.plugin)
    job = BundleOnSplit.open(args.model, args.data, "val", args.precision)
    result = tune(job, args.values, args.metric)
    save_bundle(args.output, job.model, job.cfg, job.vocabulary)
    save_report(result, args.output / "tuning.json")

    columns = list(dict.fromkeys(["R@100", "mR@100", args.metric]))
    rows = []
    for row in result["grid"]:
        marks = [mark for mark in ("before", "chosen") if result[mark] == row["alphas"]]
        rows.append([*row["alphas"], *(row[key] for key in columns), " and ".join(marks)])
    formats = ["g"] * len(result["levels"]) + [".2f"] * len(columns)
    print(tabulate(rows, [*map(str.upper, result["levels"]), *columns, ""], floatfmt=formats))
    print(f"Wrote {args.output}, with the weights {result['chosen']}.")
