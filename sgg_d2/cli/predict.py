"""Turn photos and videos into scene graphs."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sgg_d2.cli.arguments import (
    add_model,
    add_precision,
    add_processes,
    add_top_k,
    launch_options,
    model_options,
    positive,
)
from sgg_d2.errors import InputError, abridged, require, require_detectron2, unknown_name
from sgg_d2.formats import video
from sgg_d2.formats.annotations import Annotations, read_annotations
from sgg_d2.formats.coco_results import detected_sources
from sgg_d2.formats.images import UNREAD_SUFFIXES, find_files
from sgg_d2.formats.sources import Source, annotated_sources, input_sources
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing

if TYPE_CHECKING:
    from sgg_d2.engine.predictor import SceneGraphPredictor


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="photos, folders, videos or camera:0")
    add_model(parser)
    add("--boxes", type=Path, metavar="FILE", help="annotations or COCO results: run their images")
    add("--coco", type=Path, metavar="FILE", help="the COCO file whose ids those results use")
    add("--task", choices=TASKS, help="default: the bundle's")
    add("--every", type=positive, default=1, metavar="N", help="run each Nth frame of a video")
    add("--batch-size", type=positive, metavar="N", help="default: 8 on a GPU, 1 on a CPU")
    add("--compile", action="store_true", help="use torch.compile on the backbone")
    add_top_k(parser)
    add_precision(parser)
    add_processes(parser)

    add = parser.add_argument_group("outputs").add_argument
    add("--output", type=Path, metavar="FILE.jsonl", help="a record a photo; gzipped if named .gz")
    add("--scores", action="store_true", help="add each pair's whole predicate distribution")
    add("--csv", type=Path, metavar="FILE.csv", help="a row a relation")
    add("--draw", type=Path, metavar="DIR", help="the best relations on each photo or video")
    add("--dot", type=Path, metavar="DIR", help="the same as Graphviz files")
    add("--svg", type=Path, metavar="DIR", help="the same as node-link pictures")
    add("--quiet", action="store_true", help="do not list them in the terminal")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="skip what --output already has")
    existing("--overwrite", action="store_true", help="replace existing outputs")


def run(args: Namespace) -> object:
    require_detectron2()
    _check_arguments(args)
    annotations = None
    if args.boxes and not args.coco:
        annotations = read_annotations(args.boxes, need_relations=False)
    found = None if args.boxes else _found_sources(args)

    from sgg_d2.engine.launch import launch
    from sgg_d2.settings import default_config

    job = partial(_predict, args, annotations, found)
    return launch(job, default_config().MODEL.DEVICE, **launch_options(args))


def _predict(args: Namespace, annotations: Annotations | None, found: list[Source] | None) -> int:
    from sgg_d2.jobs.running import Outputs, run_job

    predictor = _predictor(args, annotations)
    task = _task(args, predictor)
    sources = _listed_sources(args, annotations, task) if found is None else found
    _check_sources(args, sources, predictor)
    predictor.check_task(task)
    outputs = Outputs(**{field.name: getattr(args, field.name) for field in fields(Outputs)})
    failures = run_job(predictor, sources, outputs, batch_size=args.batch_size, every=args.every)
    return 1 if failures else 0


def _check_arguments(args: Namespace) -> None:
    if args.resume and not args.output:
        raise InputError("--resume needs --output, the file that tells what is finished.")
    if args.coco and not args.boxes:
        raise InputError(
            "--coco names the images and classes of COCO results. Pass them as --boxes."
        )
    if args.boxes and (len(args.inputs) != 1 or not args.inputs[0].is_dir()):
        raise InputError(f"with --boxes, INPUT is the one folder that holds {args.boxes}'s images.")
    if args.csv and args.output and args.csv.resolve() == args.output.resolve():
        raise InputError(f"--csv and --output are both {args.csv}. Give each its own file.")
    if not (args.overwrite or (args.resume and args.output.exists())):
        remedy = "Choose another name, or pass --resume or --overwrite."
        refuse_existing((path for path in (args.output, args.csv) if path), remedy)
    written = {path.resolve() for path in (args.output, args.csv) if path}
    for path in filter(None, (args.boxes, args.coco, *args.inputs)):
        if path.resolve() in written:
            raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    if args.dot or args.svg:
        require("graphviz", "DOT and SVG output")


def _found_sources(args: Namespace) -> list[Source]:
    sources = input_sources(args.inputs)
    named = {source.path.resolve() for source in sources if source.has_frames}
    folders, suffixes = filter(Path.is_dir, args.inputs), video.SUFFIXES | UNREAD_SUFFIXES
    others = [
        x for folder in folders for x in find_files(folder, suffixes) if x.resolve() not in named
    ]
    remedies = {"To run a video, name it.": video.SUFFIXES, "Save them as JPEG.": UNREAD_SUFFIXES}
    for remedy, kinds in remedies.items():
        if paths := [path for path in others if path.suffix.lower() in kinds]:
            print(f"Passing over {abridged(paths, 3)}. {remedy}", file=sys.stderr)
    if not args.draw:
        return sources
    # The drawings of an earlier job may lie among the photos.
    drawings = {source.drawing(args.draw).resolve() for source in sources}
    return [source for source in sources if source.path.resolve() not in drawings]


def _listed_sources(args: Namespace, annotations: Annotations | None, task: str) -> list[Source]:
    if annotations is None:
        return detected_sources(args.inputs[0], args.boxes, args.coco, task)
    return annotated_sources(args.inputs[0], annotations, task)


def _predictor(args: Namespace, annotations: Annotations | None) -> "SceneGraphPredictor":
    from sgg_d2.checkpoint import ready
    from sgg_d2.engine.predictor import SceneGraphPredictor

    options = model_options(args)
    listed = annotations.vocabulary.predicates[1:] if annotations else ()
    if listed and not args.predicates and ready.find_bundle(args.model) == ready.BUNDLE:
        print(f"Using the {len(listed)} predicates of {args.boxes}.", file=sys.stderr)
        options["predicates"] = listed
    return SceneGraphPredictor(
        **options, precision=args.precision, top_k=args.top_k, compile=args.compile
    )


def _task(args: Namespace, predictor: "SceneGraphPredictor") -> str:
    detects = args.detector or (predictor.detector_name and not args.boxes)
    task = args.task or ("predcls" if args.coco else "sgdet" if detects else predictor.task)
    if task != "sgdet" and not args.boxes:
        raise InputError(
            f"{task} with {args.model or 'the ready model'} needs the objects' boxes: pass --boxes "
            "FILE. To find objects too, name a --detector, or use a model trained for sgdet."
        )
    if task == "sgdet" and args.boxes and args.task is None:
        print("Detecting objects. To use the file's boxes, pass --task.", file=sys.stderr)
    return task


def _check_sources(
    args: Namespace, sources: list[Source], predictor: "SceneGraphPredictor"
) -> None:
    known = predictor.vocabulary.object_index
    unknown = sorted({label for source in sources for label in source.labels or ()} - known.keys())
    if unknown and "objects" not in predictor.names.open_kinds:
        raise InputError(
            f"{args.boxes}: for this model, {unknown_name('label', unknown[0], known)}"
        )
    predictor.names.class_indices(unknown)
    for module in ("av", "trackers") if any(source.has_frames for source in sources) else ():
        require(module, "video")
