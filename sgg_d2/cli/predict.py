"""Turn photos into scene graphs, one JSON line each."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sgg_d2.cli.arguments import add_plugins, add_precision, positive
from sgg_d2.errors import InputError, require_detectron2, unknown_name
from sgg_d2.formats.predictions import keep_finished, open_lines, write_record
from sgg_d2.formats.sources import Source, annotated_sources, photo_sources
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing

if TYPE_CHECKING:
    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.structures import SceneGraph

DRAWN_SHARE = 0.05  # of the best relation's score


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="photos, or folders of them")
    add("--output", type=Path, required=True, metavar="FILE.jsonl", help="gzipped if named .gz")
    add("--model", type=Path, required=True, metavar="BUNDLE", help="a run's model folder")
    add("--boxes", type=Path, metavar="FILE", help="an annotation file: run its images and boxes")
    add("--task", choices=TASKS, help="default: the bundle's")
    add("--top-k", type=_top_k, default=100, metavar="N|all", help="relations kept (default: 100)")
    add("--scores", action="store_true", help="add each pair's whole predicate distribution")
    add("--batch-size", type=positive, metavar="N", help="default: 8 on a GPU, 1 on a CPU")
    add("--compile", action="store_true", help="use torch.compile, for a long job")
    add_precision(parser)
    add_plugins(parser)
    add("--draw", type=Path, metavar="DIR", help="also draw each graph, as DIR/FILE_NAME.png")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="skip the photos that the output already has")
    existing("--overwrite", action="store_true", help="replace an existing output and drawings")


def _top_k(text: str) -> int | None:
    if text != "all" and not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is neither a positive number nor 'all'")
    return None if text == "all" else int(text)


def run(args: Namespace) -> int:
    require_detectron2()
    remedy = "Choose another name, or pass --resume or --overwrite."
    if not (args.resume or args.overwrite):
        refuse_existing([args.output], remedy)

    from tqdm import tqdm

    from sgg_d2.engine.predictor import SceneGraphPredictor
    from sgg_d2.registry import load_plugins

    load_plugins(args.plugin)
    predictor = SceneGraphPredictor(
        args.model, precision=args.precision, top_k=args.top_k, compile=args.compile
    )
    sources = _sources(args, predictor)
    if args.draw and not (args.resume or args.overwrite):
        refuse_existing((source.drawing(args.draw) for source in sources), remedy)
    if args.resume and args.output.exists():
        finished = keep_finished(args.output)
        if others := finished - {(source.image_id, source.file_name) for source in sources}:
            raise InputError(
                f"{args.output} has a graph for {others.pop()[1]}, which these inputs lack. "
                "Resume with the inputs that the job began with."
            )
        sources = [
            source for source in sources if (source.image_id, source.file_name) not in finished
        ]

    failures = 0
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with open_lines(args.output, "a" if args.resume else "w") as file:
        records = _records(predictor, sources, args)
        for record in tqdm(records, "Predicting", len(sources), unit="photo", mininterval=1):
            write_record(file, record)
            if "error" in record:
                tqdm.write(record["error"], file=sys.stderr)
                failures += 1
    print(f"Wrote {len(sources) - failures} graph(s) to {args.output}; {failures} photo(s) failed.")
    return 1 if failures else 0


def _sources(args: Namespace, predictor: "SceneGraphPredictor") -> list[Source]:
    task = args.task or predictor.task
    predictor.model.check_task(task)
    if args.boxes is None:
        if task != "sgdet":
            raise InputError(
                f"{task} with {args.model} needs the objects' boxes: pass --boxes FILE. "
                "To find objects too, use a model trained with --task sgdet."
            )
        sources = photo_sources(args.inputs)
        # The drawings of an earlier job may lie among the photos.
        drawings = {source.drawing(args.draw).resolve() for source in sources if args.draw}
        return [source for source in sources if source.path.resolve() not in drawings]

    if task == "sgdet" and args.task is None:
        print("Detecting objects. To use the file's boxes, pass --task.", file=sys.stderr)
    sources = annotated_sources(args.inputs, args.boxes, task)
    known = predictor.vocabulary.object_index
    if unknown := {label for source in sources for label in source.labels or ()} - known.keys():
        raise InputError(
            f"{args.boxes}: for this model, {unknown_name('label', min(unknown), known)}"
        )
    return sources


def _records(
    predictor: "SceneGraphPredictor", sources: list[Source], args: Namespace
) -> Iterator[dict[str, Any]]:
    from sgg_d2.engine.streaming import default_batch_size, in_batches

    def load(source: Source) -> tuple[Source, dict[str, Any]]:
        try:
            rgb = source.read()
        except InputError as error:
            return source, {"error": str(error)}
        inputs = predictor.prepare(rgb[:, :, ::-1], source.boxes, source.labels)
        return source, inputs | {"rgb": rgb if args.draw else None}

    size = args.batch_size or default_batch_size(predictor.model.device)
    for batch in in_batches(load, sources, size):
        graphs = iter(predictor.run([inputs for _, inputs in batch if "error" not in inputs]))
        for source, inputs in batch:
            if "error" in inputs:
                image_id = {} if source.image_id is None else {"image_id": source.image_id}
                yield image_id | {"file_name": source.file_name} | inputs
                continue
            graph = replace(next(graphs), file_name=source.file_name, image_id=source.image_id)
            if args.draw:
                _draw(graph, inputs["rgb"], source.drawing(args.draw))
            yield graph.to_dict(scores=args.scores)


def _draw(graph: "SceneGraph", rgb: np.ndarray, path: Path) -> None:
    from sgg_d2.visualizer import SceneGraphVisualizer

    path.parent.mkdir(parents=True, exist_ok=True)
    # Every pair has a best predicate, so a sparse scene would be filled with guesses.
    likely = graph.select_relations(graph.scores >= DRAWN_SHARE * graph.scores[:1].sum())
    SceneGraphVisualizer(rgb).draw_with_node_link(likely).save(path)
