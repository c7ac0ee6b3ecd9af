"""List every fault in a dataset, or summarise it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tabulate import tabulate

from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import AnnotationError, read_annotations
from sgg_d2.formats.folder import benchmark_at, read_folder, with_photos
from sgg_d2.statistics import TrainingStatistics


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="a dataset folder, or one JSON file"
    )


def run(args: Namespace) -> None:
    path = args.path
    benchmark = benchmark_at(path)
    try:
        if benchmark:
            splits = benchmark.read(path)
        elif path.is_file():
            splits = {path.name: read_annotations(path)}
        else:
            splits = read_folder(path).splits
    except AnnotationError as error:
        heading = f"{path} has {len(error.faults)} fault(s). Correct or remove these records:"
        raise InputError("\n  ".join([heading, *error.faults])) from None
    columns = [
        {
            "classes": len(split.vocabulary.objects),
            "predicates": len(split.vocabulary.predicates) - 1,
        }
        | TrainingStatistics(split.images, split.vocabulary).summary()
        for split in splits.values()
    ]
    print(
        tabulate([[key, *(column[key] for column in columns)] for key in columns[0]], ["", *splits])
    )
    if benchmark:  # after the table, which is of use even before the photos have arrived
        with_photos(benchmark, path, splits)
    print("No faults found.")
