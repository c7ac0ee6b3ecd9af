"""Arguments that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any


def add_plugins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file first, to register its own parts",
    )


def add_processes(parser: ArgumentParser) -> None:
    """Add what :func:`launch_options` reads. Under torchrun, none of it is needed."""
    add = parser.add_argument_group("processes").add_argument
    add(
        "--num-gpus",
        type=_processes,
        default=1,
        help="on each machine; without GPUs, CPU processes",
    )
    add("--num-machines", type=positive, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    add_plugins(parser)


def launch_options(args: Namespace) -> dict[str, Any]:
    keys = ("num_gpus", "num_machines", "machine_rank", "dist_url", "plugin")
    return {key: getattr(args, key) for key in keys}


def add_model(parser: ArgumentParser) -> None:
    """Add the choice of a model for prediction, which :func:`model_options` reads."""
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        type=Path,
        metavar="BUNDLE",
        help="a run's model folder; default: the ready model",
    )
    add("--detector", metavar="NAME|DIR", help="find objects with this Hugging Face model")
    add("--predicates", type=_names, metavar="A,B", help="choose among these only")
    add("--balance", type=float, metavar="B", help="0: likeliest predicates; 1: most informative")
    add("--keep-pairs", type=int, metavar="N", help="through a model's pair filter; 0 for all")
    add("--text-encoder", metavar="NAME", help="what reads new names; default: the bundle's")


def model_options(args: Namespace) -> dict[str, Any]:
    """Return the predictor's keywords."""
    keys = ("model", "detector", "predicates", "balance", "keep_pairs", "text_encoder")
    return {key: getattr(args, key) for key in keys}


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise ArgumentTypeError('give names between commas, such as "riding,next to"')


def add_top_k(parser: ArgumentParser) -> None:
    about = "relations kept of a photo (default: 100)"
    parser.add_argument("--top-k", type=_top_k, default=100, metavar="N|all", help=about)


def _top_k(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is neither a positive number nor 'all'")
    return None if text == "all" else int(text)


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _processes(text: str) -> int:
    return 1 if text == "0" else positive(text)  # as detectron2's users ask for a CPU
