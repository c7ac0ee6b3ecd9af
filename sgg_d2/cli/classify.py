"""Train and test a long-tailed image classifier, with HP or a debiasing loss."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.cli.arguments import add_plugins, positive
from sgg_d2.errors import require_detectron2


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", required=True, metavar="NAME|FILE", help="such as longtail/cifar10+hp")
    add("--output", type=Path, required=True, metavar="RUN")
    add("--trials", type=positive, default=5, help="seeds to average over (default: 5)")
    add_plugins(parser)
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: Namespace) -> None:
    require_detectron2()
    from sgg_d2.experiments.classification import ERRORS, classify
    from sgg_d2.registry import load_plugins
    from sgg_d2.settings import load_config

    load_plugins(args.plugin)
    cfg = load_config(args.config, args.opts)
    cfg.OUTPUT_DIR = str(args.output)
    report = classify(cfg, args.trials)
    errors = ", ".join(f"{key.replace('_', ' ')} {report[key]:.2f}" for key in ERRORS)
    print(f"Mean of {args.trials} trial(s), in percent: {errors}.")
