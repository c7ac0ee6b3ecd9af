"""The Visualizer, which sizes the canvas and puts the panels on it."""

from dataclasses import replace

import cv2
import numpy as np
from detectron2.data import Metadata
from detectron2.utils.visualizer import VisImage, Visualizer

from sgg_d2.labels import Vocabulary
from sgg_d2.structures import SceneGraph
from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.geometry import Layout
from sgg_d2.visualizer.legend import paint_key, place_legend
from sgg_d2.visualizer.node_link import place_node_link
from sgg_d2.visualizer.painter import Painter
from sgg_d2.visualizer.placement import place_on_photo

PHOTO_AREA = 960 * 720
MAX_SIDE = 2000
MIN_SIDE = 340  # A thinner photo is padded, so that the widest label fits.
MAX_LABEL_SHARE = 0.15
PANORAMA = 2.2  # From this aspect ratio on, the node-link graph goes below the photo.


class SceneGraphVisualizer(Visualizer):
    """Draw scene graphs so that every label can be read.

    Each drawing starts from the clean photo and becomes `self.output`. The inherited methods can
    then add to it, in the photo's coordinates.

    Args:
        img_rgb: (H, W, 3) in [0, 255].
        metadata: `thing_classes` and `predicate_classes`, for graphs without a vocabulary.
        scale: output pixels per photo pixel; labels grow and shrink with the photo. By default,
            whatever makes them comfortable to read.
    """

    output: VisImage

    def __init__(
        self, img_rgb: np.ndarray, metadata: Metadata | None = None, scale: float | None = None
    ):
        if scale is not None and scale <= 0:
            raise ValueError(f"scale must be positive, not {scale}")
        self._scale = scale
        self._size = np.array(np.shape(img_rgb)[1::-1])
        self._fit = min(np.sqrt(PHOTO_AREA / self._size.prod()), MAX_SIDE / self._size.max())
        super().__init__(img_rgb, metadata, scale or self._fit)

    def draw_scene_graph(self, graph: SceneGraph, max_relations: int = 8) -> VisImage:
        """Draw the best relations as labelled arrows, and the boxes of their objects."""
        return self.draw_diagram(Diagram.of(self._named(graph), max_relations), node_link=False)

    def draw_with_node_link(self, graph: SceneGraph, max_relations: int = 8) -> VisImage:
        """As :meth:`draw_scene_graph`, with the node-link graph beside it (below a panorama)."""
        return self.draw_diagram(Diagram.of(self._named(graph), max_relations), node_link=True)

    def _named(self, graph: SceneGraph) -> SceneGraph:
        if graph.vocabulary is not None:
            return graph
        objects, predicates = map(self.metadata.get, ("thing_classes", "predicate_classes"))
        if objects is None or predicates is None:
            raise ValueError(
                "this graph has no names: give it a vocabulary, or give the visualizer metadata "
                "with thing_classes and predicate_classes"
            )
        return replace(graph, vocabulary=Vocabulary(tuple(objects), tuple(predicates)))

    def draw_diagram(self, diagram: Diagram, *, node_link: bool = True) -> VisImage:
        """Draw labels, boxes and arrows that the caller has chosen, above their legend if any."""
        # Many labels get a larger photo, since smaller text could not be read.
        needed = diagram.sizes.prod(axis=1).sum() / MAX_LABEL_SHARE
        available = np.maximum(self._size * self._fit, MIN_SIDE).prod()
        fit = self._fit * max(1, np.sqrt(needed / available))
        photo = self._size * fit
        canvas = panel = np.maximum(photo, MIN_SIDE)

        layouts = []
        if node_link and diagram.objects:
            layout, size = place_node_link(diagram)
            after = np.array([0, 1] if photo[0] >= PANORAMA * photo[1] else [1, 0])
            canvas = np.where(after, panel + size, np.maximum(panel, size))
            panel = np.where(after, panel, canvas)
            layouts.append(layout.shifted((canvas + after * panel - size) / 2))

        corner = (panel - photo) / 2
        boxes = _visible(diagram.boxes * fit, photo) + np.tile(corner, 2)
        on_photo = place_on_photo(diagram, boxes, panel)

        keys, (width, height) = place_legend(diagram.legend, canvas[0])
        below = np.array([0, canvas[1]])
        canvas = np.array([max(canvas[0], width), canvas[1] + height])

        scale = self._scale or fit
        self.output = self._backdrop(canvas / fit, corner / fit, scale)
        painter = Painter(self.output.fig, zoom=scale / fit)
        for label, box, center in zip(diagram.objects, boxes, on_photo.centers, strict=False):
            painter.box(box, label.color)
            anchor = _nearest(box, center)
            if (np.abs(anchor - center) > np.divide(label.size, 2) + 2).any():
                painter.leader(center, anchor, label.color)
        for layout in (on_photo, *layouts):
            _paint(painter, diagram, layout)
        for key, spot in keys:
            paint_key(painter, key, below + spot)
        return self.output

    def _backdrop(self, canvas: np.ndarray, corner: np.ndarray, scale: float) -> VisImage:
        """Return a white canvas with the photo at `corner`, both given in the photo's pixels."""
        # matplotlib would take seconds to resample a large photo.
        size = (self._size * scale).round().clip(1).astype(int)
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        photo = cv2.resize(self.img, size.tolist(), interpolation=method)
        spare = ((canvas * scale).round().astype(int) - size).clip(0)
        left, top = np.minimum((corner * scale).round().astype(int), spare)
        margins = (top, spare[1] - top), (left, spare[0] - left), (0, 0)
        output = VisImage(np.pad(photo, margins, constant_values=255))

        x, y = -corner
        output.ax.images[0].set_extent((x, x + canvas[0], y + canvas[1], y))
        output.ax.set(aspect="auto", autoscale_on=False)
        output.scale = scale
        output.width, output.height = self._size.tolist()
        return output


def _visible(boxes: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """Keep boxes' outlines within the photo, and give the smallest a size that can be seen."""
    corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).clip(2, photo - 2)
    middle = corners.mean(axis=1).clip(5, photo - 5)
    return np.hstack([np.minimum(corners[:, 0], middle - 3), np.maximum(corners[:, 1], middle + 3)])


def _nearest(box: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the point of a box's outline that is nearest to `point`."""
    x, y = point.clip(box[:2], box[2:])
    options = np.array([(box[0], y), (box[2], y), (x, box[1]), (x, box[3])])
    return options[np.linalg.norm(options - point, axis=1).argmin()]


def _paint(painter: Painter, diagram: Diagram, layout: Layout) -> None:
    for label, curve in zip(diagram.relations, layout.arrows, strict=True):
        painter.arrow(curve, label.color, dashed=label.dashed)
    for row in zip(diagram.objects + diagram.relations, layout.centers, layout.sizes, strict=True):
        painter.label(*row)
