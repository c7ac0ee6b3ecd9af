"""Measure how tightly a model's features gather by class (IV and IIVR)."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tabulate import tabulate

from sgg_d2.cli.arguments import add_plugins, add_precision
from sgg_d2.errors import require_detectron2
from sgg_d2.evaluation import save_report
from sgg_d2.formats.folder import SPLITS
from sgg_d2.outputs import refuse_existing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=Path, required=True, metavar="BUNDLE")
    add("--data", type=Path, required=True, metavar="DIR", help="a dataset folder")
    add("--split", choices=SPLITS, default="test")
    add("--output", type=Path, metavar="FILE.json", help="also write the result here")
    add_precision(parser)
    add_plugins(parser)


def run(args: Namespace) -> None:
    require_detectron2()
    refuse_existing([args.output] if args.output else [], "Choose another --output.")

    from sgg_d2.experiments.splits import BundleOnSplit
    from sgg_d2.experiments.spread import measure_spread
    from sgg_d2.registry import load_plugins

    load_plugins(args.plugin)
    result = measure_spread(BundleOnSplit.open(args.model, args.data, args.split, args.precision))
    rows = [{"": name} | row for name, row in result.items()]
    print(tabulate(rows, "keys", floatfmt=".4f", missingval="n/a"))
    if args.output:
        save_report(result, args.output)
