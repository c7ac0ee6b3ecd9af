"""A graph that knows its photo, and so shows as a picture in a notebook."""

from dataclasses import dataclass, field, fields
from io import BytesIO
from typing import Self

import cv2
import numpy as np
from PIL import Image

from sgg_d2.engine.given import Photo, as_rgb
from sgg_d2.errors import InputError
from sgg_d2.modeling.inference import rescale
from sgg_d2.structures import SceneGraph

PREVIEW_SIDE = 960


def shrunk(rgb: np.ndarray, side: int) -> np.ndarray:
    scale = min(1, side / max(rgb.shape[:2]))
    size = [max(1, round(scale * length)) for length in rgb.shape[1::-1]]
    return cv2.resize(np.ascontiguousarray(rgb), size, interpolation=cv2.INTER_AREA)


def preview_of(rgb: np.ndarray) -> bytes:
    """Return a small JPEG, so that a list of graphs does not hold every photo whole."""
    bgr = cv2.cvtColor(shrunk(rgb, PREVIEW_SIDE), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr)[1].tobytes()


def draw_highlights(graph: SceneGraph, rgb: np.ndarray, *, node_link: bool = True) -> np.ndarray:
    """Return the default drawing, on the graph's photo at any size."""
    from sgg_d2.visualizer import SceneGraphVisualizer  # matplotlib is slow to import

    visualizer = SceneGraphVisualizer(rgb)
    draw = visualizer.draw_with_node_link if node_link else visualizer.draw_scene_graph
    return draw(rescale(graph.highlights(), rgb.shape[0], rgb.shape[1], None)).get_image()


@dataclass(frozen=True, eq=False, repr=False)
class PhotoGraph(SceneGraph):
    preview: bytes = field(default=b"")

    @classmethod
    def of(cls, graph: SceneGraph, preview: bytes) -> Self:
        return cls(**{x.name: getattr(graph, x.name) for x in fields(graph)}, preview=preview)

    def draw(self, image: Photo | None = None) -> Image.Image:
        """Draw the highlights on a small copy of the photo, or on `image`."""
        if image is None and not self.preview:
            raise InputError("this graph holds no photo: pass it, as in graph.draw('photo.jpg').")
        rgb = as_rgb(Image.open(BytesIO(self.preview)) if image is None else image)
        return Image.fromarray(draw_highlights(self, rgb))

    def _repr_png_(self) -> bytes | None:
        return self.draw()._repr_png_() if self.preview else None

    def __repr__(self) -> str:
        lines = [f"<{len(self.instances)} objects, {len(self)} relations>"]
        return "\n".join(lines + self.highlights().describe())
