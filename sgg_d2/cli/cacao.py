"""Label the training split's unannotated pairs with CaCao, for DATASETS.EXTRA_RELATIONS."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

from sgg_d2.cli.arguments import add_precision, positive
from sgg_d2.errors import InputError, require
from sgg_d2.outputs import refuse_existing

VIT, BERT = "google/vit-base-patch32-224-in21k", "google-bert/bert-base-uncased"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="holds train.json and images/")
    add("--output", type=Path, required=True, metavar="FILE.jsonl", help="gzipped if named .gz")
    add("--triplets", type=Path, metavar="FILE", help="to learn from; default: the dataset's own")
    add("--vit", default=VIT, metavar="NAME|DIR", help=f"default: {VIT}")
    add("--bert", default=BERT, metavar="NAME|DIR", help=f"default: {BERT}")
    add(
        "--epochs",
        type=positive,
        nargs="+",
        default=[5],
        metavar="N",
        help="of every stage (default: 5), or of the visual layer, the text prompts and the head",
    )
    add("--grid", type=positive, metavar="N", help="pool the ViT's patches to N×N: faster")
    add("--clusters", type=positive, metavar="N", help="default: 39 for every 50 predicates")
    add("--max-per-predicate", type=positive, default=3000, metavar="N", help="default: 3000")
    add("--favor-tail", action="store_true", help="invert the released loss's ratio of counts")
    add_precision(parser)
    add("--seed", type=int, default=0)
    add("--overwrite", action="store_true", help="replace an existing output")


def run(args: Namespace) -> None:
    if len(args.epochs) not in (1, 3):
        raise InputError("--epochs takes one number, or one for each of the three stages.")
    if not 0 <= args.seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}.")
    if args.output.is_dir():
        raise InputError(f"{args.output} is a folder. Name a file as --output.")
    if not args.overwrite:
        refuse_existing([args.output], "Choose another --output, or pass --overwrite.")
    for module in ("torch", "transformers", "sklearn"):
        require(module, "CaCao")
    from sgg_d2.cacao.run import Options, generate

    args.epochs = args.epochs * (3 // len(args.epochs))
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    generate(args.data, args.triplets, args.output, options)
