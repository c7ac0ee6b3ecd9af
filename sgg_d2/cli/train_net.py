"""Train or evaluate a scene graph model, with detectron2's usual arguments."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sgg_d2.cli.arguments import add_processes, launch_options
from sgg_d2.errors import InputError, exit_status, require_detectron2


def main(argv: Sequence[str] | None = None) -> int:
    # Not detectron2's parser, so that --help works at once and without it.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", required=True, metavar="FILE", help="a file or a name")
    parser.add_argument("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    parser.add_argument("--eval-only", action="store_true", help="score MODEL.WEIGHTS")
    add_processes(parser)
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")
    return exit_status(partial(run, parser.parse_intermixed_args(argv)))


def run(args: argparse.Namespace) -> object:
    require_detectron2()
    from sgg_d2.checkpoint import last_checkpoint
    from sgg_d2.engine.launch import launch
    from sgg_d2.engine.run import evaluate, train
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
    return launch(job, cfg.MODEL.DEVICE, **launch_options(args))
