"""Draw a chart of runs' results or of a dataset's class counts."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.analysis.naming import labels_for
from sgg_d2.cli.arguments import positive
from sgg_d2.errors import InputError
from sgg_d2.outputs import refuse_existing, replacing

KINDS = {
    "recall": "R@100 per predicate",
    "gain": "the second run's R@100 minus the first's",
    "counts": "training samples per class",
    "gradients": "gradient ratio and probability per predicate",
    "ensemble": "R, mR and MR against the first ensemble weight",
}
SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", choices=KINDS, metavar="KIND", help="; ".join(map(": ".join, KINDS.items())))
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="result files, or their folders")
    add("--output", type=Path, required=True, metavar="FILE.{png,svg,pdf}")
    add("--labels", nargs="+", metavar="LABEL", help="one per input (default: their names)")
    add("--top", type=positive, metavar="N", help="the commonest classes (default: all; gain: 45)")
    add("--of", choices=["objects", "predicates"], help="for counts (default: predicates)")
    add("--overwrite", action="store_true", help="replace an existing output")


def run(args: Namespace) -> None:
    if args.output.suffix.lower() not in SUFFIXES:
        raise InputError(f"{args.output}: no chart format. End the name in {', '.join(SUFFIXES)}.")
    if not args.overwrite:
        refuse_existing([args.output], "Choose another --output, or pass --overwrite.")
    for flag, applies in (("top", args.kind != "ensemble"), ("of", args.kind == "counts")):
        if getattr(args, flag) and not applies:
            raise InputError(f"--{flag} does not apply to `plot {args.kind}`. Leave it out.")
    labels = labels_for(args.inputs, args.labels)

    from sgg_d2.analysis import charts

    options = {flag: value for flag in ("top", "of") if (value := getattr(args, flag))}
    inputs = list(zip(labels, args.inputs, strict=True))
    figure = getattr(charts, f"{args.kind}_chart")(inputs, **options)
    with replacing(args.output) as partial:
        figure.savefig(partial)
    print(f"Wrote {args.output}.")
