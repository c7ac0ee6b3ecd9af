"""The `sgg-d2` command. Each subcommand's module imports torch only once it runs."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

from sgg_d2.cli import (
    benchmark,
    cacao,
    check_data,
    classify,
    compare,
    convert,
    demo,
    evaluate,
    export,
    plot,
    predict,
    report,
    spread,
    train,
    tune,
)
from sgg_d2.errors import exit_status

COMMANDS = {
    "demo": demo,
    "check-data": check_data,
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "report": report,
    "plot": plot,
    "compare": compare,
    "convert": convert,
    "export": export,
    "tune": tune,
    "spread": spread,
    "classify": classify,
    "benchmark": benchmark,
    "cacao": cacao,
}


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the main parser, and each command's own."""
    parser = argparse.ArgumentParser(
        prog="sgg-d2",
        description="Scene graph generation on detectron2.",
        epilog="Exit status: 0 done; 1 finished, but some inputs failed; 2 bad input or usage.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser, subparsers.choices


def main(argv: Sequence[str] | None = None) -> int:
    parser, subparsers = build_parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in COMMANDS:  # only a subparser takes flags between its positionals
        args = subparsers[words[0]].parse_intermixed_args(words[1:])
    else:
        args = parser.parse_args(words)
    return exit_status(partial(args.run, args))
