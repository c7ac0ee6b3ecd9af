"""The node-link graph's layout.

Objects stand in up to three columns, with the predicates in columns of their own between them.
Lines bend only in the gutters, so no label can meet another label or a stranger's line.
"""

import numpy as np

from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.geometry import Layout
from sgg_d2.visualizer.painter import HEAD_LENGTH

COLUMNS = (0, 2, 4)  # The odd ones hold predicates.
GUTTER = 72
ROW_GAP = 24
PORT = 15  # The height that each line takes up on an object's side.
MARGIN = 36.0
# By how far right of its subject an object stands. Relations should read from left to right.
STEP_COST = {2: 0, -2: 1, 0: 3, 4: np.inf, -4: np.inf}


def place_node_link(diagram: Diagram) -> tuple[Layout, np.ndarray]:
    """Return the layout, and the width and height that it needs."""
    sizes, pairs, total = diagram.sizes, diagram.pairs, len(diagram.objects)
    # Predicates are nodes too, linked to their subject and their object.
    links = np.zeros((len(sizes), len(sizes)), dtype=bool)
    links[pairs, total + np.arange(len(pairs))[:, None]] = True
    links |= links.T

    columns = np.zeros(len(sizes), dtype=int)
    rows = np.zeros(len(sizes))
    top = MARGIN
    for nodes in _components(links):
        objects = [node for node in nodes if node < total]
        columns[objects] = _columns(objects, pairs)
        for node in nodes:
            if node >= total:
                columns[node] = min(columns[links[node]].min() + 1, COLUMNS[-1] - 1)
        for node in objects:
            ports = np.bincount(columns[links[node]]).max(initial=0)
            sizes[node, 1] = max(sizes[node, 1], PORT * ports)
        heights = sizes[nodes, 1]
        rows[nodes] = _rows(columns[nodes], heights + ROW_GAP, links[np.ix_(nodes, nodes)])
        rows[nodes] += top - (rows[nodes] - heights / 2).min()
        top = (rows[nodes] + heights / 2).max() + MARGIN

    widths = np.zeros(columns.max(initial=0) + 1)
    np.maximum.at(widths, columns, sizes[:, 0])
    middles = MARGIN + np.cumsum(widths + GUTTER) - GUTTER - widths / 2
    centers = np.column_stack([middles[columns], rows])

    def link(node: int, predicate: int) -> np.ndarray:
        """Return the line from an object's side to the middle of a predicate."""
        (x, y), (x_end, y_end) = centers[node], centers[predicate]
        way = np.sign(x_end - x)
        # Lines leave a node in the order of their predicates, and spread over its side.
        peers = np.sort(centers[links[node] & (columns == columns[predicate]), 1])
        y += (peers.searchsorted(y_end) - (len(peers) - 1) / 2) * PORT
        # Two objects of one column reach their predicate from the same side, one above the other.
        ends = centers[links[predicate]]
        if ends[0, 0] == ends[-1, 0]:
            y_end += np.sign(centers[node, 1] - ends[:, 1].mean()) * PORT / 3
        gutter = x + way * (widths[columns[node]] / 2 + HEAD_LENGTH)
        t = np.linspace(0, 1, 60)
        ease = t**2 * (3 - 2 * t)
        bend = np.column_stack([gutter + way * (GUTTER - HEAD_LENGTH) * t, y + (y_end - y) * ease])
        stub = np.linspace((x + way * (sizes[node, 0] / 2 + 2), y), bend[0], 60)
        return np.vstack([stub, bend, (x_end, y_end)])

    arrows = [
        np.vstack([link(subject, predicate), link(object_, predicate)[::-1]])
        for predicate, (subject, object_) in enumerate(pairs, start=total)
    ]
    return Layout(centers, sizes, arrows), np.array([middles[-1] + widths[-1] / 2 + MARGIN, top])


def _components(links: np.ndarray) -> list[list[int]]:
    """Return each connected set of nodes, in depth-first order."""
    components, seen = [], set()
    for root in range(len(links)):
        nodes, stack = [], [root]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                nodes.append(node)
                stack += np.flatnonzero(links[node])[::-1].tolist()
        components.append(nodes)
    return [nodes for nodes in components if nodes]


def _columns(objects: list[int], pairs: np.ndarray) -> list[int]:
    """Give each object the column that best suits those before it, trying each for the first."""
    relations = pairs.tolist()

    def cost(chosen: dict[int, int]) -> float:
        steps = (chosen[o] - chosen[s] for s, o in relations if s in chosen and o in chosen)
        return sum(STEP_COST[step] for step in steps)

    def grow(first: int) -> dict[int, int]:
        chosen = {objects[0]: first}
        for node in objects[1:]:
            chosen = min((chosen | {node: column} for column in COLUMNS), key=cost)
        return chosen

    return list(min(map(grow, COLUMNS), key=cost).values())


def _rows(columns: np.ndarray, heights: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Move each node level with its neighbours, as far as the others in its column allow."""
    rows = np.arange(len(columns), dtype=float)
    for column in np.tile(np.unique(columns), 12):
        nodes = np.flatnonzero(columns == column)
        wanted = links[nodes] @ rows / links[nodes].sum(axis=1).clip(1)
        order = np.lexsort((rows[nodes], wanted.round(6)))
        nodes = nodes[order]
        stacked = heights[nodes].cumsum() - heights[nodes] / 2
        slack = wanted[order] - stacked
        pushed_down, pushed_up = np.maximum.accumulate(slack), np.minimum.accumulate(slack[::-1])
        rows[nodes] = stacked + (pushed_down + pushed_up[::-1]) / 2
    return rows
