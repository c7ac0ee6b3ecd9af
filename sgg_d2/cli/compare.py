"""Draw predicted graphs against the ground truth."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.analysis.comparison import Comparison, compare
from sgg_d2.analysis.plausible import read_plausible
from sgg_d2.cli.arguments import positive
from sgg_d2.errors import InputError, abridged, require_detectron2
from sgg_d2.evaluation.files import GroundTruth
from sgg_d2.formats.images import write_png
from sgg_d2.formats.schema import Id
from sgg_d2.formats.sources import Source
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing, refuse_shared


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", type=Path, metavar="PHOTOS", help="the folder of the annotated images")
    add("--annotations", type=Path, required=True, metavar="FILE")
    add("--predictions", type=Path, required=True, metavar="FILE")
    add("--task", choices=TASKS, required=True)
    add("--train", type=Path, required=True, metavar="FILE", help="tells head from tail")
    add("--output", type=Path, required=True, metavar="DIR", help="gets a FILE_NAME.png each")
    add("--top-k", type=positive, default=50, metavar="K", help="predictions judged (default: 50)")
    add("--plausible", type=Path, metavar="FILE", help="unannotated relations that you accept")
    add("--images", nargs="+", metavar="ID_OR_NAME", help="default: every annotated image")
    add("--max-relations", type=positive, default=12, metavar="N", help="drawn (default: 12)")
    add("--overwrite", action="store_true", help="replace existing drawings")


def run(args: Namespace) -> int:
    require_detectron2()
    if not args.photos.is_dir():
        raise InputError(f"{args.photos}: not a folder. PHOTOS holds {args.annotations}'s images.")
    truth = GroundTruth.read(args.annotations, args.train)
    sources = _sources(args, truth)
    comparisons = _comparisons(args, truth, sources)

    from tqdm import tqdm

    from sgg_d2.analysis.drawing import diagram_of
    from sgg_d2.visualizer import SceneGraphVisualizer

    drawn = 0
    for image_id, comparison in tqdm(comparisons.items(), "Drawing", unit="photo", mininterval=1):
        try:
            rgb = sources[image_id].read()
        except InputError as error:
            tqdm.write(str(error), file=sys.stderr)
            continue
        diagram = diagram_of(comparison, truth.vocabulary, args.max_relations)
        picture = SceneGraphVisualizer(rgb).draw_diagram(diagram).get_image()
        write_png(sources[image_id].drawing(args.output), picture)
        drawn += 1
    if missing := [source.file_name for key, source in sources.items() if key not in comparisons]:
        print(f"{len(missing)} image(s) have no graph: {abridged(missing)}", file=sys.stderr)
    print(f"Drew {drawn} of {len(sources)} image(s) in {args.output}.")
    return 0 if drawn == len(sources) else 1


def _sources(args: Namespace, truth: GroundTruth) -> dict[Id, Source]:
    images = map(truth.image, args.images) if args.images else truth.annotations.images
    sources = {
        i.image_id: Source(args.photos / i.file_name, i.file_name, i.image_id, (i.width, i.height))
        for i in images
    }
    drawings = [source.drawing(args.output) for source in sources.values()]
    refuse_shared(drawings, "Give them different file names, or choose one with --images.")
    if not args.overwrite:
        refuse_existing(drawings, "Choose another --output, or pass --overwrite.")
    return sources


def _comparisons(
    args: Namespace, truth: GroundTruth, sources: dict[Id, Source]
) -> dict[Id, Comparison]:
    """Judge every chosen image, so that a fault in any file is found before the first drawing."""
    assert truth.statistics is not None
    is_tail = truth.statistics.predicates.is_tail()
    plausible = read_plausible(args.plausible, truth) if args.plausible else {}
    comparisons = {}
    for _, image, prediction in truth.read_predictions(args.predictions, args.task):
        if image is not None and image.image_id in sources:
            accepted = plausible.get(image.image_id, [])
            comparisons[image.image_id] = compare(
                prediction, image, args.task, is_tail, top_k=args.top_k, plausible=accepted
            )
    return comparisons
