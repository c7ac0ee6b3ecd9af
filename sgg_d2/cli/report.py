"""Compare runs on one self-contained page, with tables in LaTeX and Markdown."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.analysis.naming import labels_for
from sgg_d2.cli.arguments import add_plugins, positive
from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.outputs import refuse_existing, write_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="folders that `sgg-d2 train` wrote")
    add("--output", type=Path, required=True, metavar="FILE.html", help="also FILE.tex and FILE.md")
    add("--labels", nargs="+", metavar="LABEL", help="one per run (default: their folders' names)")
    add(
        "--data",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="where a dataset has moved to; repeat it for several",
    )
    add("--split", choices=["test", "val"], default="test", help="default: test, or else val")
    add(
        "--max-images",
        type=positive,
        default=200,
        metavar="N",
        help="that each model is run on, for the confusions (default: 200)",
    )
    add("--gallery", type=positive, default=48, metavar="N", help="photos shown (default: 48)")
    add_plugins(parser)
    add("--overwrite", action="store_true", help="replace existing outputs")


def run(args: Namespace) -> int:
    page, latex, markdown = outputs = _outputs(args)

    from sgg_d2.report.contents import Report
    from sgg_d2.report.page import render_page
    from sgg_d2.report.paper import latex_tables, markdown_tables
    from sgg_d2.report.runs import read_run

    if args.labels:
        folders = args.runs
    else:  # a pattern may also match a link to one of its runs
        places = [folder.resolve() for folder in args.runs]
        folders = [args.runs[places.index(place)] for place in dict.fromkeys(places)]
    labels = labels_for(folders, args.labels)
    runs = [read_run(*each, args.split) for each in zip(folders, labels, strict=True)]
    if args.plugin:
        require_detectron2()
        from sgg_d2.registry import load_plugins

        load_plugins(args.plugin)
    page.parent.mkdir(parents=True, exist_ok=True)

    report = Report.of(runs, args.data, max_images=args.max_images, max_photos=args.gallery)
    main = [group for group in report.groups if group.is_main]
    texts = render_page(report), latex_tables(main), markdown_tables(main)
    for path, text in zip(outputs, texts, strict=True):
        write_text(path, text)
    for each in runs:
        for note in each.notes:
            print(f"{each.label}: {note}", file=sys.stderr)
    if len(main) > 1:
        print(f"The runs differ in protocol or data: see {len(main)} tables.", file=sys.stderr)
    print(f"Wrote {page}, {latex.name} and {markdown.name}.")
    return 1 if report.failed else 0


def _outputs(args: Namespace) -> list[Path]:
    if args.output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{args.output}: not a page's name. End it in .html.")
    outputs = [args.output, args.output.with_suffix(".tex"), args.output.with_suffix(".md")]
    refuse_existing(filter(Path.is_dir, outputs), "It is a folder: choose another --output.")
    if not args.overwrite:
        refuse_existing(outputs, "Choose another --output, or pass --overwrite.")
    return outputs
