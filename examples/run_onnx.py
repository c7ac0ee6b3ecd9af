"""Print a photo's best triples with a model that `sgg-d2 export` wrote for sgdet.

pip install onnxruntime pillow
python run_onnx.py model.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
objects, predicates = json.loads(metadata["objects"]), json.loads(metadata["predicates"])

image = np.asarray(ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB"))
wanted = ["object_labels", "pairs", "predicates", "scores"]
labels, pairs, chosen, scores = session.run(wanted, {"image": image})

for (subject, object_), predicate, score in list(zip(pairs, chosen, scores, strict=True))[:5]:
    print(f"{score:.2f}", objects[labels[subject]], predicates[predicate], objects[labels[object_]])
