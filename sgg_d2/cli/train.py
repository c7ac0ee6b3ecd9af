"""Train on a dataset folder, then score the model and save it as RUN/model."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from sgg_d2.cli.arguments import add_processes, launch_options
from sgg_d2.errors import require_detectron2
from sgg_d2.labels import TASKS

DEFAULT_CONFIG = "small/hp_motifs"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="holds train.json and images/")
    add("--output", type=Path, required=True, metavar="RUN")
    add("--config", metavar="NAME|FILE", help=f"default: {DEFAULT_CONFIG}, or a resumed run's own")
    add("--from", dest="start", metavar="BUNDLE|ready", help="fine-tune this, matching by name")
    add("--task", choices=TASKS, help="default: the config's; sgdet trains a detector first")
    add("--resume", action="store_true", help="continue the run in RUN")
    add_processes(parser)
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: Namespace) -> object:
    require_detectron2()
    from sgg_d2.checkpoint.ready import find_bundle
    from sgg_d2.engine.fine_tune import Start
    from sgg_d2.engine.launch import launch
    from sgg_d2.engine.run import train
    from sgg_d2.settings import fine_tuning_config, load_config

    saved, start = args.output / "config.yaml", args.start and str(find_bundle(args.start))
    config = args.config or (saved if args.resume and saved.is_file() else None)
    if start and not config:
        cfg = fine_tuning_config(Start.read(start).settings, args.opts)
    else:
        cfg = load_config(config or DEFAULT_CONFIG, args.opts)
    if start:
        cfg.MODEL.WEIGHTS, cfg.SOLVER.FINE_TUNE = start, True
    cfg.DATASETS.FOLDER, cfg.OUTPUT_DIR = str(args.data), str(args.output)
    cfg.MODEL.RELATION.TASK = args.task or cfg.MODEL.RELATION.TASK
    return launch(partial(train, cfg, resume=args.resume), cfg.MODEL.DEVICE, **launch_options(args))
