"""Write a model as one ONNX file, for photos of any size with any number of objects."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.cli.arguments import add_model, add_plugins, add_top_k, model_options
from sgg_d2.errors import require_detectron2
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE.onnx")
    add("--task", choices=TASKS, help="what it is given; default: nothing, if it can detect")
    add_top_k(parser)
    add_model(parser)
    add_plugins(parser)
    add("--overwrite", action="store_true", help="replace an existing file")


def run(args: Namespace) -> None:
    require_detectron2()
    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.export.writing import data_file, export_onnx
    from sgg_d2.registry import load_plugins

    files = [] if args.overwrite else [args.output, data_file(args.output)]
    refuse_existing(files, "Choose another name, or pass --overwrite.")
    load_plugins(args.plugin)
    options = model_options(args)
    predictor = SceneGraphPredictor(**options, precision="fp32", top_k=args.top_k, device="cpu")
    task = args.task or ("sgdet" if predictor.detector_name else predictor.task)
    export_onnx(predictor, task, args.output)
    print(f"Wrote {args.output}, for {task}. On trial frames it agrees with PyTorch.")
