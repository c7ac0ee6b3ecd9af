"""Arguments that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def add_plugins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file first, to register its own parts",
    )


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)
