"""VG150 and VG-1800, with the splits and filters of Scene-Graph-Benchmark."""

from pathlib import Path

import numpy as np

from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks.common import VAL_IMAGES, checked_labels
from sgg_d2.formats.dictionaries import read_dictionary
from sgg_d2.formats.documents import read_json

IMAGES = 108_073
SPLIT_SIZES = {"train": 57_723, "val": 5_000, "test": 26_446}
_CORRUPT = {"1592", "1722", "4616", "4617"}  # in image_data.json, but not in the HDF5 file


def read(root: Path, stem: str = "VG-SGG") -> dict[str, Annotations]:
    """Read VG150, or with the `stem` "VG", IETrans's VG-1800, which has a val split of its own."""
    import h5py  # only this layout needs it

    def either(stem: str, suffix: str) -> Path:
        plain = root / f"{stem}{suffix}"
        fuller = root / f"{stem}-with-attri{suffix}"
        return plain if plain.exists() and not fuller.exists() else fuller

    path = either(stem, ".h5")
    with path.open("rb") as file, h5py.File(file) as content:
        ranges = [f"img_to_{end}_{kind}" for kind in ("box", "rel") for end in ("first", "last")]
        spans = np.column_stack([content[key][:] for key in ranges])
        split, labels, predicates = (
            content[k][:].ravel() for k in ("split", "labels", "predicates")
        )
        centred, pairs = content["boxes_1024"][:], content["relationships"][:]
    vocabulary = read_dictionary(either(f"{stem}-dicts", ".json"))
    infos = read_json(root / "image_data.json")
    if len(infos) != len(split):
        infos = [info for info in infos if str(info["image_id"]) not in _CORRUPT]
    if len(infos) != len(split):
        raise ValueError(f"image_data.json has {len(infos)} images, and {path.name} {len(split)}")

    # In the file's own type, so that whole numbers are truncated towards zero as in the field.
    starts = (centred[:, :2] - centred[:, 2:] / 2).astype(centred.dtype)
    corners = np.hstack([starts, starts + centred[:, 2:]]) / 1024
    second_archive = {photo.name for photo in root.glob("VG_100K_2/*")}

    images = {}
    for row in np.flatnonzero(spans[:, 0] >= 0).tolist():
        first_box, last_box, first_relation, last_relation = spans[row].tolist()
        boxes = slice(first_box, last_box + 1)
        relations = slice(first_relation, last_relation + 1) if first_relation >= 0 else slice(0)
        name, size = f"{infos[row]['image_id']}.jpg", (infos[row]["width"], infos[row]["height"])
        images[row] = checked_labels(
            f"{'VG_100K_2' if name in second_archive else 'VG_100K'}/{name}",
            size,
            corners[boxes] * max(size),
            labels[boxes] - 1,
            np.column_stack([pairs[relations] - first_box, predicates[relations]]),
            vocabulary,
        )

    def rows(value: int, *, need_relations: bool = True) -> list:
        chosen = (image for row, image in images.items() if split[row] == value)
        return [image for image in chosen if len(image.relations) or not need_relations]

    pool, own_val = rows(0), rows(1)
    num_val = VAL_IMAGES if len(pool) > VAL_IMAGES else len(pool) // 10  # for a smaller set
    num_val *= not own_val
    splits = {
        "train": pool[num_val:],
        "val": own_val or pool[:num_val],
        "test": rows(2),
        "detector_train": rows(0, need_relations=False)[num_val:],
    }
    sizes = {name: len(splits[name]) for name in SPLIT_SIZES}
    if stem == "VG-SGG" and len(split) == IMAGES and sizes != SPLIT_SIZES:
        raise ValueError(f"its splits have {sizes} images, and the standard ones {SPLIT_SIZES}")
    return {name: Annotations(path, vocabulary, chosen) for name, chosen in splits.items()}
