"""Draw a dataset's own labels, to see that boxes and relations are where they should be."""

from dataclasses import replace

import numpy as np

from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.structures import SceneGraph
from sgg_d2.visualizer import SceneGraphVisualizer
from sgg_d2.visualizer.diagram import Diagram
from sgg_d2.visualizer.legend import Key

RELATIONS, OBJECTS = 12, 24  # more could not be read


def draw_labels(image: ImageLabels, names: Vocabulary, rgb: np.ndarray) -> np.ndarray:
    objects = zip(image.boxes.tolist(), image.classes, strict=True)
    record = {
        "width": image.width,
        "height": image.height,
        "objects": [{"box": box, "label": names.objects[index]} for box, index in objects],
        "relations": [
            {"subject": subject, "object": object_, "predicate": names.predicates[p], "score": 1}
            for subject, object_, p in image.relations[:RELATIONS].tolist()
        ],
    }
    diagram = Diagram.of(SceneGraph.from_dict(record), RELATIONS, at_least=OBJECTS)
    note = (
        f"{len(diagram.objects)} of {len(image.boxes)} boxes, "
        f"{len(diagram.relations)} of {len(image.relations)} relations"
    )
    diagram = replace(diagram, legend=[[Key(note)]])
    return SceneGraphVisualizer(rgb).draw_diagram(diagram, node_link=False).get_image()
