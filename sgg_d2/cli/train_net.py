"""Train or evaluate a scene graph model, with detectron2's usual arguments."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sgg_d2.cli.arguments import add_plugins
from sgg_d2.errors import InputError, exit_status, require_detectron2


def main(argv: Sequence[str] | None = None) -> int:
    # Not detectron2's parser, so that --help works at once and without it.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", required=True, metavar="FILE", help="a file or a name")
    parser.add_argument("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    parser.add_argument("--eval-only", action="store_true", help="score MODEL.WEIGHTS")
    parser.add_argument("--num-gpus", type=int, default=1, help="processes on each machine")
    parser.add_argument("--num-machines", type=int, default=1)
    parser.add_argument("--machine-rank", type=int, default=0)
    parser.add_argument("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
    add_plugins(parser)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    return exit_status(partial(run, parser.parse_intermixed_args(argv)))


def run(args: argparse.Namespace) -> None:
    require_detectron2()
    from sgg_d2.engine.launch import launch
    from sgg_d2.engine.run import evaluate, last_checkpoint, train
    from sgg_d2.settings import load_config

    cfg = load_config(args.config_file, args.opts)
    job = partial(train, cfg, resume=args.resume)
    if args.eval_only:
        last, named = last_checkpoint(Path(cfg.OUTPUT_DIR)), cfg.MODEL.WEIGHTS
        # Weights named on the command line always win; --resume only overrules the config's.
        prefer_last = args.resume and "MODEL.WEIGHTS" not in args.opts
        if not (weights := (last or named) if prefer_last else (named or last)):
            raise InputError(f"{cfg.OUTPUT_DIR} has no checkpoint to evaluate. Set MODEL.WEIGHTS.")
        job = partial(evaluate, cfg, Path(weights), args.opts[::2])
    machines = args.num_machines, args.machine_rank, args.dist_url
    launch(job, cfg.MODEL.DEVICE, args.num_gpus, *machines, plugins=args.plugin)
