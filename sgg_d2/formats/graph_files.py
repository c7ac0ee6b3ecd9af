"""A prediction record as a NetworkX graph, as Graphviz's DOT or SVG, and as rows of a table."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import MissingDependencyError, require

if TYPE_CHECKING:
    import graphviz
    import networkx

Record = dict[str, Any]

_OF_OBJECT = ("index", "id", "score", "x1", "y1", "x2", "y2")
COLUMNS = (
    *("file_name", "image_id", "frame", "time", "subject", "predicate", "object", "score"),
    *(f"{role}_{key}" for role in ("subject", "object") for key in _OF_OBJECT),
)


def printable(text: str) -> str:
    """Put a name on one line, without the characters that steer a terminal or break XML."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text).split())


def distinct_names(labels: list[str], ids: list[int | None]) -> list[str]:
    """Name objects "cup #7" by their ids in a video, and else "cup 1", "cup 2" where they repeat.

    A result that is itself a class's name is skipped.
    """
    totals = Counter(labels)
    numbers = {label: count(1) for label in totals}
    names = []
    for label, id_ in zip(labels, ids, strict=True):
        options = (f"{label} {number}" for number in numbers[label])
        if id_ is not None:
            names.append(f"{label} #{id_}")
        else:
            names.append(
                label if totals[label] == 1 else next(x for x in options if x not in totals)
            )
    return names


def node_names(record: Record) -> list[str]:
    objects = record["objects"]
    return distinct_names([printable(x["label"]) for x in objects], [x.get("id") for x in objects])


def to_networkx(record: Record) -> "networkx.DiGraph":
    """Nodes are the objects' indices. Each node and edge has the fields of its record."""
    import networkx

    lists = ("objects", "relations")
    graph = networkx.DiGraph(**{key: value for key, value in record.items() if key not in lists})
    graph.add_nodes_from(enumerate(record["objects"]))
    for row in record["relations"]:
        fields = {key: value for key, value in row.items() if key not in ("subject", "object")}
        graph.add_edge(row["subject"], row["object"], **fields)
    return graph


def to_graphviz(record: Record) -> "graphviz.Digraph":
    require("graphviz", "DOT and SVG output")
    import graphviz

    def text(name: str) -> str:  # Graphviz reads backslashes, <tags> and &entities;
        return graphviz.escape(printable(name).replace("&", "&amp;"))

    font = {"fontname": "Helvetica"}
    node = {"shape": "box", "style": "rounded,filled", "fillcolor": "#fff3b0"}
    graph = graphviz.Digraph("scene", graph_attr={"rankdir": "LR"}, node_attr=font | node)
    graph.edge_attr.update(font)
    for index, name in enumerate(node_names(record)):
        graph.node(str(index), text(name))
    for row in record["relations"]:
        graph.edge(str(row["subject"]), str(row["object"]), text(row["predicate"]))
    return graph


def to_svg(record: Record) -> str:
    # An environment's programs are not on the PATH until it is activated.
    if not (dot := shutil.which("dot") or shutil.which("dot", path=Path(sys.executable).parent)):
        raise MissingDependencyError(
            "SVG output needs Graphviz's `dot` program: conda install -c conda-forge graphviz"
        )
    return subprocess.check_output(
        [dot, "-Tsvg"], input=to_graphviz(record).source, encoding="utf-8"
    )


def to_rows(record: Record) -> Iterator[list[Any]]:
    """Yield a row of :data:`COLUMNS` for each relation."""
    for row in record["relations"]:
        cells = record | row
        for role in ("subject", "object"):
            item = record["objects"][row[role]]
            values = row[role], item.get("id"), item["score"], *item["box"]
            cells |= {f"{role}_{key}": x for key, x in zip(_OF_OBJECT, values, strict=True)}
            cells[role] = item["label"]
        yield [_as_text(cells.get(column)) for column in COLUMNS]


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
