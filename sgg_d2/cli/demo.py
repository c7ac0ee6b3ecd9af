"""Train, score and draw on generated scenes, with no download."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.outputs import unused_path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, metavar="DIR", help="default: a new output/demo")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: Namespace) -> int:
    require_detectron2()
    folder = args.output or unused_path(Path("output", "demo"))
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, and is left as it is. Choose another --output.")

    from sgg_d2.demo.run import run_demo

    return 0 if run_demo(folder, args.opts) else 1
