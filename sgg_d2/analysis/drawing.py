"""How a comparison looks: a style for each verdict, and a legend that counts them."""

from collections import Counter
from itertools import cycle

import numpy as np

from sgg_d2.analysis.comparison import Comparison, Edge, Verdict
from sgg_d2.labels import Vocabulary
from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.legend import Key
from sgg_d2.visualizer.painter import Label, shorten

GREEN, BLUE, RED, PURPLE, GRAY = "#2fbf4f", "#2f8cff", "#f5332c", "#b45cf0", "#c4c8ce"
# A colour, and whether the line is dashed. Dashes mark what the model did not predict.
STYLES = {
    Verdict.HEAD: (GREEN, False),
    Verdict.TAIL: (BLUE, False),
    Verdict.WRONG: (RED, False),
    Verdict.MISSED: (GRAY, True),
    Verdict.PLAUSIBLE: (PURPLE, False),
    Verdict.PLAUSIBLE_MISSED: (RED, True),
}
# None of these can be taken for a verdict's colour.
OBJECT_COLORS = (
    "#ffd43b", "#b2f2ea", "#ffa94d", "#ffc9de", "#fff3b0",
    "#d9b48f", "#3be8d8", "#ff9fdc", "#ffffff", "#c9c24a",
)  # fmt: skip


def diagram_of(comparison: Comparison, vocabulary: Vocabulary, max_relations: int = 12) -> Diagram:
    """Objects are the annotated ones, with the numbers that a file of plausible relations uses."""
    edges = comparison.sample(max_relations)
    ends = [end for edge in edges for end in (edge.subject, edge.object)]
    shown = list(dict.fromkeys(ends))
    colored = zip(shown, cycle(OBJECT_COLORS))
    return Diagram(
        objects=[_object(comparison, vocabulary, index, color) for index, color in colored],
        boxes=comparison.truth.boxes[shown],
        relations=[_relation(edge, vocabulary) for edge in edges],
        pairs=np.array([shown.index(end) for end in ends], int).reshape(-1, 2),
        legend=_legend(comparison, len(edges)),
    )


def _object(comparison: Comparison, vocabulary: Vocabulary, index: int, color: str) -> Label:
    name, note = shorten(vocabulary.objects[comparison.truth.classes[index]]), ""
    if index in comparison.lost:
        given = comparison.lost[index]
        note = "not detected" if given is None else f"seen as {shorten(vocabulary.objects[given])}"
    return Label.of(f"{name} #{index}", color, is_object=True, note=note)


def _relation(edge: Edge, vocabulary: Vocabulary) -> Label:
    color, dashed = STYLES[edge.verdict]
    text, note = shorten(vocabulary.predicates[edge.predicate]), ""
    if edge.mistaken_for is not None:
        text, note = shorten(vocabulary.predicates[edge.mistaken_for]), f"true: {text}"
    return Label.of(text, color, is_object=False, note=note, dashed=dashed)


def _legend(comparison: Comparison, drawn: int) -> list[list[Key]]:
    counts = Counter(edge.verdict for edge in comparison.edges)
    styles = [
        Key(f"{verdict.value}: {counts[verdict]}", *style)
        for verdict, style in STYLES.items()
        if counts[verdict] or verdict not in (Verdict.PLAUSIBLE, Verdict.PLAUSIBLE_MISSED)
    ]
    recall, total = comparison.recall, len(comparison.edges)
    notes = [
        "No annotated relations." if recall is None else f"R@{comparison.top_k}: {recall:.1f}%."
    ]
    if drawn < total:
        notes.append(f"{total - drawn} of {total} relations are left out.")
    if comparison.unjudged:
        notes.append(f"Not drawn: {comparison.unjudged} prediction(s) on other pairs.")
    return [styles, [Key(note) for note in notes]]
