"""Score a prediction file against annotations."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.errors import abridged
from sgg_d2.evaluation import evaluate_files, format_report, save_report
from sgg_d2.evaluation.open_images import PROTOCOLS
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--annotations", type=Path, required=True, metavar="FILE")
    add("--predictions", type=Path, required=True, metavar="FILE")
    add("--task", choices=TASKS, required=True)
    add("--train", type=Path, metavar="FILE", help="adds zero-shot, head and tail recall")
    add("--protocol", choices=PROTOCOLS, default="vg")
    add("--zero-shot", type=Path, metavar="FILE", help="a published list of zero-shot triplets")
    add("--output", type=Path, metavar="FILE.json", help="also write the result here")
    add("--overwrite", action="store_true", help="replace an existing output")


def run(args: Namespace) -> int:
    if args.output and not args.overwrite:
        refuse_existing([args.output], "Choose another --output, or pass --overwrite.")
    report = evaluate_files(
        args.annotations,
        args.predictions,
        args.task,
        args.train,
        protocol=args.protocol,
        zero_shot_file=args.zero_shot,
    )
    print(format_report(report))
    if args.output:
        save_report(report, args.output)
    if extra := report["protocol"]["predictions_without_annotation"]:
        print(f"{extra} prediction(s) are of other images, and were not scored.", file=sys.stderr)
    if missing := report["protocol"]["images_without_prediction"]:
        print(
            f"{len(missing)} image(s) have no graph and score 0: {abridged(missing)}",
            file=sys.stderr,
        )
    return 1 if missing else 0
