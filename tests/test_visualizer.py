from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from detectron2.data import Metadata
from detectron2.structures import Boxes, Instances
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text
from PIL import Image

from sgg_d2.labels import Vocabulary
from sgg_d2.structures import SceneGraph
from sgg_d2.visualizer import SceneGraphVisualizer
from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.legend import Key
from sgg_d2.visualizer.painter import Label


def photo(height=240, width=320):
    return np.full((height, width, 3), 90, dtype=np.uint8)


def make_graph(objects, relations=(), boxes=None):
    """Relations are (subject, predicate, object). Boxes coincide unless given."""
    vocabulary = Vocabulary.of(objects, [name for _, name, _ in relations])
    boxes = [[60, 60, 180, 180]] * len(objects) if boxes is None else boxes
    instances = Instances(
        (240, 320),
        pred_boxes=Boxes(torch.tensor(boxes)),
        pred_classes=torch.tensor([vocabulary.object_index[name] for name in objects]).long(),
        scores=torch.linspace(0.1, 0.9, len(objects)),
    )
    rows = [(s, o, vocabulary.predicate_index[name]) for s, name, o in relations]
    rows = torch.tensor(rows).long().reshape(-1, 3)
    distributions = torch.ones(len(rows), len(vocabulary.predicates))
    return SceneGraph(
        instances, rows[:, :2], rows[:, 2], torch.ones(len(rows)), distributions, vocabulary
    )


def crowded_graph(seed, total, height=240, width=320):
    """Boxes of all sizes huddle around one corner, partly outside. Every pair is related."""
    rng = np.random.default_rng(seed)
    centers = rng.integers(2, size=2) + rng.normal(0, 0.1, (total, 2))
    halves = rng.choice([0, 0.01, 0.1, 0.6], (total, 1))
    boxes = np.hstack([centers - halves, centers + halves]) * ([width, height] * 2)
    objects = rng.choice(["person", "cup", "traffic light", "W" * 200], total).tolist()
    predicates = ["on", "on the front of", "very " * 50]
    pairs = rng.permutation(list(permutations(range(total), 2))).tolist()
    return make_graph(objects, [(s, str(rng.choice(predicates)), o) for s, o in pairs], boxes)


def labels(output):
    return [text for text in output.fig.findobj(Text) if text.axes and text.get_text()]


def texts(output):
    return [label.get_text() for label in labels(output)]


def assert_legible(output):
    height, width, _ = output.get_image().shape
    plates = [plate.get_window_extent() for plate in output.fig.findobj(FancyBboxPatch)]
    for label, plate in zip(labels(output), plates, strict=True):
        extent = label.get_window_extent()
        assert plate.contains(*extent.min) and plate.contains(*extent.max), label
        assert (plate.min >= 0).all() and (plate.max <= (width, height)).all(), label
    assert not any(first.overlaps(second) for first, second in combinations(plates, 2))


@pytest.mark.parametrize("shape", [(128, 128), (480, 640), (1500, 2000), (60, 3000), (2000, 150)])
@pytest.mark.parametrize("total", [4, 80])
def test_labels_are_apart_and_inside_the_canvas(shape, total):
    graph = crowded_graph(sum(shape) + total, total, *shape)

    output = SceneGraphVisualizer(photo(*shape)).draw_with_node_link(graph)

    shown = len(graph.pairs[:8].unique())
    assert len(labels(output)) == 2 * (shown + 8)
    assert min(label.get_window_extent().height for label in labels(output)) >= 12
    assert_legible(output)


def test_many_relations_stay_legible():
    assert_legible(SceneGraphVisualizer(photo()).draw_with_node_link(crowded_graph(0, 20), 30))


def test_only_the_best_relations_and_their_objects_are_drawn():
    graph = make_graph(["hat", "man", "horse"], [(1, "riding", 2), (1, "wearing", 0)])

    output = SceneGraphVisualizer(photo()).draw_scene_graph(graph, max_relations=1)

    assert sorted(texts(output)) == ["horse", "man", "riding"]


def test_arrows_point_at_the_object_in_both_panels():
    graph = make_graph(["horse", "man"], [(1, "riding", 0)])

    output = SceneGraphVisualizer(photo()).draw_with_node_link(graph)

    patches = output.fig.axes[-1].patches
    tips = [patch.get_xy()[0] for patch in patches if not isinstance(patch, FancyBboxPatch)]
    nearest = [min(labels(output), key=lambda t: np.hypot(*(t.get_position() - p))) for p in tips]
    assert [label.get_text() for label in nearest] == ["horse", "horse"]


def test_objects_of_one_class_differ_and_match_across_panels():
    graph = make_graph(["person", "person", "dog"], [(0, "near", 1), (1, "has", 2)])

    output = SceneGraphVisualizer(photo()).draw_with_node_link(graph)

    colors = [plate.get_facecolor() for plate in output.fig.findobj(FancyBboxPatch)]
    drawn = list(zip(texts(output), colors, strict=True))
    assert drawn[:5] == drawn[5:]
    assert texts(output)[:3] == ["person 1", "person 2", "dog"]
    assert len(set(colors[:3])) == 3


@pytest.mark.parametrize("names", [["a", "a", "a 1"], ["x" * 99 + "a", "x" * 99 + "b"]])
def test_numbering_and_shortening_never_merge_names(names):
    output = SceneGraphVisualizer(photo()).draw_scene_graph(make_graph(names))

    assert len(set(texts(output))) == len(names)


def test_odd_names_are_literal():
    names = ["$x$", "50%_\\", "<script>", 'a"b', "x"]
    graph = make_graph(names, [(0, r"$\nonsense{$", 1), (2, "on", 3), (3, "on", 4)])

    output = SceneGraphVisualizer(photo()).draw_scene_graph(graph)

    assert_legible(output)
    widths = {label.get_text(): label.get_window_extent().width for label in labels(output)}
    assert set(widths) == {*names, r"$\nonsense{$", "on"}
    assert widths["$x$"] > 2.5 * widths["x"]


@pytest.mark.parametrize(("objects", "expected"), [("", ""), ("a", "a"), ("abcdefg", "gfedc")])
def test_without_relations_the_best_objects_are_drawn(objects, expected):
    output = SceneGraphVisualizer(photo()).draw_with_node_link(make_graph(list(objects)))

    assert texts(output) == list(expected) * 2
    assert_legible(output)


def test_an_object_may_be_related_to_itself():
    graph = make_graph(["cat"], [(0, "licking", 0)])

    assert_legible(SceneGraphVisualizer(photo()).draw_with_node_link(graph))


def test_names_fall_back_on_the_metadata():
    graph = replace(make_graph(["a", "b"], [(0, "c", 1)]), vocabulary=None)
    metadata = Metadata(thing_classes=["cup", "desk"], predicate_classes=["none", "on"])

    output = SceneGraphVisualizer(photo(), metadata).draw_scene_graph(graph)

    assert texts(output) == ["cup", "desk", "on"]
    with pytest.raises(ValueError, match="predicate_classes"):
        SceneGraphVisualizer(photo()).draw_scene_graph(graph)


def test_a_given_scale_sets_the_size():
    output = SceneGraphVisualizer(photo(), scale=2).draw_scene_graph(crowded_graph(0, 6))

    assert output.get_image().shape == (480, 640, 3)
    assert_legible(output)


def test_boxes_and_inherited_drawings_land_on_the_photo_even_when_it_is_padded():
    image = photo(40, 400)
    image[10:30, 100:200] = (255, 0, 0)
    visualizer = SceneGraphVisualizer(image)

    output = visualizer.draw_with_node_link(make_graph(["mat"], boxes=[[100, 10, 200, 30]]))

    rows, columns = np.nonzero((output.get_image()[::-1] == (255, 0, 0)).all(axis=2))
    red = [columns.min(), rows.min(), columns.max(), rows.max()]
    assert output.fig.axes[-1].lines[0].get_window_extent().extents == pytest.approx(red, abs=10)
    inherited = visualizer.draw_box((100, 10, 200, 30)).ax.patches[0]
    assert inherited.get_window_extent().extents == pytest.approx(red, abs=10)


def test_drawing_again_gives_the_same_pixels_and_saves_them(tmp_path):
    visualizer, graph = SceneGraphVisualizer(photo()), crowded_graph(1, 6)

    first = visualizer.draw_with_node_link(graph).get_image()
    visualizer.draw_with_node_link(graph).save(tmp_path / "graph.png")

    assert np.array_equal(first, Image.open(tmp_path / "graph.png").convert("RGB"))


@pytest.mark.parametrize("shape", [(240, 320), (2000, 150)])
def test_notes_fit_their_labels_and_the_legend_wraps_below_them(shape):
    keys = [Key(f"the meaning of style {n}", "red") for n in range(8)]
    diagram = Diagram(
        [Label.of(name, "yellow", is_object=True, note="not detected") for name in "ab"],
        np.array([[10, 10, 60, 60], [80, 80, 140, 200]]),
        [Label.of("on", "red", is_object=False, note="true: parked on", dashed=True)],
        np.array([[0, 1]]),
        [keys, [Key("a long remark " * 9)]],
    )

    output = SceneGraphVisualizer(photo(*shape)).draw_diagram(diagram)

    height, width, _ = output.get_image().shape
    extents = [label.get_window_extent() for label in labels(output)]
    plates = [plate.get_window_extent() for plate in output.fig.findobj(FancyBboxPatch)]
    for plate, extent in zip(np.repeat(np.arange(6), 2), extents, strict=False):
        assert plates[plate].contains(*extent.min) and plates[plate].contains(*extent.max)
    assert len(legend := extents[12:]) == 9
    assert not any(first.overlaps(second) for first, second in combinations(legend + plates, 2))
    assert all((key.min >= 0).all() and (key.max <= (width, height)).all() for key in legend)
    assert sum(line.is_dashed() for line in output.fig.axes[-1].lines) == 4  # with their casings
