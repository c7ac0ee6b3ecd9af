"""Turn a checkpoint of HP, PE-Net or Scene-Graph-Benchmark into a bundle."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.formats.dictionaries import read_dictionary
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT")
    add("--names", type=Path, required=True, metavar="DICTS.json", help="such as VG-SGG-dicts.json")
    add("--task", choices=TASKS, help="what it was trained for; not needed for a detector alone")
    add("--output", type=Path, required=True, metavar="BUNDLE")
    add("opts", nargs="*", metavar="KEY VALUE", help="settings, under their official names")


def run(args: Namespace) -> None:
    require_detectron2()
    refuse_existing([args.output], "Choose another --output.")
    if not args.checkpoint.is_file():
        raise InputError(f"{args.checkpoint}: there is no such checkpoint file.")
    vocabulary = read_dictionary(args.names)

    from sgg_d2.checkpoint.official import convert

    model = convert(args.checkpoint, vocabulary, args.task, args.output, args.opts).MODEL
    relation = model.RELATION
    settings = [
        f"{part.lower()} {relation[part].NAME}" for part in ("CONTEXT", "EMBEDDING", "CLASSIFIER")
    ]
    settings += [relation.TASK, f"relation NMS {relation.RELATION_NMS}", f"TDE {relation.TDE}"]
    if relation.CLASSIFIER.NAME == "hp":
        key = "SGDET_ALPHAS" if relation.TASK == "sgdet" else "ALPHAS"
        settings.append(f"ensemble weights {relation.CLASSIFIER.HP[key]}")
    print(
        f"Wrote {args.output}: {', '.join(settings) if model.RELATION_ON else 'a detector alone'}."
    )
