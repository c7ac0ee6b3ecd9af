"""GQA-200, with the splits of SHA-GCL (Dong et al., 2022)."""

from pathlib import Path

import numpy as np

from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks.common import checked_labels
from sgg_d2.formats.documents import read_json
from sgg_d2.labels import Vocabulary

_COLUMNS = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")
_SKIPPED_TEST_ROW = 5579  # its authors' loader leaves this one out


def read(root: Path) -> dict[str, Annotations]:
    names = read_json(root / "GQA_200_ID_Info.json")
    vocabulary = Vocabulary.of(names["ind_to_classes"][1:], names["ind_to_predicates"][1:])
    splits = {}
    for split in ("train", "test"):
        content = read_json(path := root / f"GQA_200_{split.title()}.json")
        rows = enumerate(zip(*(content[key] for key in _COLUMNS), strict=True))
        images = [
            checked_labels(
                f"images/{name}",
                (info["width"], info["height"]),
                boxes,
                np.array(classes) - 1,
                relations,
                vocabulary,
            )
            for row, (name, info, boxes, classes, relations) in rows
            if relations and (split, row) != ("test", _SKIPPED_TEST_ROW)
        ]
        splits[split] = Annotations(path, vocabulary, images)
    # There is no val split. Its authors validate on test images, which we don't offer.
    return splits
