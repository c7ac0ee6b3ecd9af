"""Scenes of coloured shapes whose relations are in the pixels.

Any shape can play any role, so class names say nothing about a relation. Two kinds can't be told
from the boxes either: only the picture shows a rope, or which of two shapes hides the other.
"""

import colorsys
import json
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

SIZE = 128
SHAPES = ("ball", "block", "cone", "ring")
# Long-tailed, like real predicates.
PREDICATES = {"on": 40, "next to": 24, "tied to": 12, "behind": 8, "inside": 4}
_UNRELATED = 14  # the weight of pairs placed like "tied to", but with no rope
_ZOOM = 2  # drawn larger and scaled down, for smooth edges


@dataclass(frozen=True)
class Shape:
    name: str
    x: float
    y: float
    radius: float

    @property
    def corners(self) -> list[float]:
        return [
            self.x - self.radius,
            self.y - self.radius,
            self.x + self.radius,
            self.y + self.radius,
        ]


def _place_pair(rng: random.Random, predicate: str | None, left: float) -> tuple[Shape, Shape]:
    """Place a subject and an object in the half of the scene that starts at `left`."""
    first, second = rng.uniform(10, 14), rng.uniform(10, 14)
    side = rng.choice([-1, 1])
    match predicate:
        case "on":
            dx, dy = rng.uniform(-3, 3), -(first + second)
        case "next to":  # the subject is the smaller one
            first, second = rng.uniform(8.5, 10.5), rng.uniform(15, 18)
            dx, dy = side * (first + second + 2), second - first
        case "behind":
            dx, dy = side * rng.uniform(13, 17), rng.choice([-1, 1]) * rng.uniform(6, 11)
        case "inside":
            first, second, dx, dy = rng.uniform(8.5, 10), rng.uniform(22, 27), 0, 5
        case _:  # the subject hangs below
            dx, dy = side * rng.uniform(0, 26), rng.uniform(48, 70)

    def origin(start: float, length: float, offset: float) -> float:
        low, high = min(-second, offset - first), max(second, offset + first)
        return rng.uniform(start + 1 - low, start + length - 1 - high)

    x, y = origin(left, SIZE / 2, dx), origin(0, SIZE, dy)
    return Shape(rng.choice(SHAPES), x + dx, y + dy, first), Shape(rng.choice(SHAPES), x, y, second)


def _paint(draw: ImageDraw.ImageDraw, shape: Shape, hue: float) -> None:
    colour = tuple(int(255 * value) for value in colorsys.hsv_to_rgb(hue % 1, 0.7, 0.9))
    x1, y1, x2, y2 = box = [_ZOOM * value for value in shape.corners]
    match shape.name:
        case "ball":
            draw.ellipse(box, colour, "black", _ZOOM)
        case "block":
            draw.rectangle(box, colour, "black", _ZOOM)
        case "cone":
            draw.polygon([(x1, y2), (x2, y2), ((x1 + x2) / 2, y1)], colour, "black", _ZOOM)
        case "ring":
            draw.ellipse(box, "white", colour, round((x2 - x1) / 5))


def make_scene(rng: random.Random) -> tuple[Image.Image, list[Shape], list[tuple[int, int, str]]]:
    """Return a picture, its four shapes, and (subject, object, predicate) relations."""
    image = Image.new("RGB", (_ZOOM * SIZE,) * 2, tuple(rng.randint(190, 230) for _ in range(3)))
    draw = ImageDraw.Draw(image)
    shapes: list[Shape] = []
    relations = []
    for left in (0, SIZE / 2):
        (predicate,) = rng.choices([*PREDICATES, None], [*PREDICATES.values(), _UNRELATED])
        pair = _place_pair(rng, predicate, left)
        if predicate == "tied to":
            draw.line([(_ZOOM * shape.x, _ZOOM * shape.y) for shape in pair], "black", 3 * _ZOOM)
        hue = rng.random()
        for index, shape in enumerate(pair if predicate == "behind" else pair[::-1]):
            _paint(draw, shape, hue + index * rng.uniform(0.25, 0.75))
        if predicate:
            relations.append((len(shapes), len(shapes) + 1, predicate))
        shapes += pair
    return image.reduce(_ZOOM), shapes, relations


def write_dataset(root: Path, sizes: dict[str, int], seed: int = 0) -> None:
    """Write a dataset folder with the given number of scenes in each split."""
    (root / "images").mkdir(parents=True)
    for split, count in sizes.items():
        rng = random.Random(f"{seed} {split}")
        images, objects, relations = [], [], []
        for image_id in range(count):
            image, shapes, rows = make_scene(rng)
            file_name = f"{split}_{image_id:04}.png"
            image.save(root / "images" / file_name)
            images.append({"id": image_id, "file_name": file_name, "width": SIZE, "height": SIZE})
            first = image_id * len(shapes)
            objects += [
                {
                    "id": first + index,
                    "image_id": image_id,
                    "category_id": SHAPES.index(shape.name),
                    "bbox": [round(v, 1) for v in (*shape.corners[:2], *[2 * shape.radius] * 2)],
                }
                for index, shape in enumerate(shapes)
            ]
            relations += [
                {
                    "image_id": image_id,
                    "subject_id": first + subject,
                    "object_id": first + object_,
                    "predicate_id": list(PREDICATES).index(predicate),
                }
                for subject, object_, predicate in rows
            ]
        content = {
            "images": images,
            "categories": [{"id": id_, "name": name} for id_, name in enumerate(SHAPES)],
            "annotations": objects,
            "rel_categories": [{"id": id_, "name": name} for id_, name in enumerate(PREDICATES)],
            "rel_annotations": [{"id": id_, **row} for id_, row in enumerate(relations)],
        }
        (root / f"{split}.json").write_text(json.dumps(content), encoding="utf-8")
