"""List every fault in a dataset, or summarise it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tabulate import tabulate

from sgg_d2.cli.arguments import positive
from sgg_d2.errors import InputError, abridged, require_detectron2
from sgg_d2.formats.annotations import AnnotationError, Annotations, read_annotations
from sgg_d2.formats.folder import DatasetFolder, benchmark_at, read_folder, with_photos
from sgg_d2.formats.graph_files import printable
from sgg_d2.formats.images import read_image, write_png
from sgg_d2.formats.sources import Source
from sgg_d2.outputs import refuse_existing
from sgg_d2.statistics import TrainingStatistics

LISTED = 12  # of the commonest names, and of the rarest


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, metavar="PATH", help="a dataset folder, or one JSON file")
    add("--all-names", action="store_true", help="count every class and predicate in the summary")
    add("--draw", type=Path, metavar="DIR", help="draw the labels of some photos of each split")
    add("--max-images", type=positive, default=24, metavar="N", help="drawn a split (default: 24)")
    add("--overwrite", action="store_true", help="replace existing drawings")


def run(args: Namespace) -> None:
    path = args.path
    if args.draw and path.is_file():
        raise InputError(f"--draw needs the photos: name the dataset's folder, not {path}.")
    benchmark, folder = benchmark_at(path), None
    try:
        if benchmark:
            splits = benchmark.read(path)
        elif path.is_file():
            splits = {path.name: read_annotations(path)}
        else:
            splits = (folder := read_folder(path)).splits
    except AnnotationError as error:
        heading = f"{path} has {len(error.faults)} fault(s). Correct or remove these records:"
        raise InputError("\n  ".join([heading, *map(printable, error.faults)])) from None
    print(_summary(splits, args.all_names))
    if benchmark:  # after the summary, which is of use even before the photos have arrived
        folder = with_photos(benchmark, path, splits)
    print("No faults found.")
    if args.draw and folder:
        _draw(folder, args)


def _summary(splits: dict[str, Annotations], all_names: bool) -> str:
    statistics = [TrainingStatistics(split.images, split.vocabulary) for split in splits.values()]
    sizes = [
        {"classes": len(x.vocabulary.objects), "predicates": len(x.vocabulary.predicates) - 1}
        | x.summary()
        for x in statistics
    ]
    parts = [
        tabulate([[key, *(column[key] for column in sizes)] for key in sizes[0]], ["", *splits])
    ]
    for heading, kind in (("class", "objects"), ("predicate", "predicates")):
        columns = [getattr(x, kind).by_name() for x in statistics]
        names = dict.fromkeys(name for column in columns for name in column)
        rows = [[printable(name), *(column.get(name, 0) for column in columns)] for name in names]
        untrained = [row[0] for row in rows if not row[1] and any(row[2:])]
        if len(rows) > 2 * LISTED + 1 and not all_names:
            rows[LISTED:-LISTED] = [[f"({len(rows) - 2 * LISTED} more)"]]
        parts.append(tabulate(rows, [heading, *splits], disable_numparse=[0] if rows else True))
        if untrained:
            parts.append(f"Scored, but without a training example: {abridged(untrained)}.")
    return "\n\n".join(parts) + "\n"


def _draw(folder: DatasetFolder, args: Namespace) -> None:
    require_detectron2()
    from sgg_d2.analysis.labels import draw_labels

    jobs = {}
    for name, split in folder.splits.items():
        step = max(1, len(split.images) // args.max_images)
        for image in split.images[::step][: args.max_images]:
            source = Source(folder.image_roots[name] / image.file_name, image.file_name)
            jobs[source.output(args.draw / name, ".png")] = source, image, split.vocabulary
    if not args.overwrite:
        refuse_existing(jobs, "Choose another folder, or pass --overwrite.")
    for path, (source, image, names) in jobs.items():
        write_png(path, draw_labels(image, names, read_image(source.path)))
    print(f"Drew {len(jobs)} photo(s) in {args.draw}.")
