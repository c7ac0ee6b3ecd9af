"""The field's datasets, read in the layouts that they are published in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.benchmarks import gqa, open_images, visual_genome, vrd


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        folder: its place under $DETECTRON2_DATASETS.
        marker: a glob that tells its layout from others.
        contents: what belongs in the folder, and where that comes from.
    """

    folder: str
    marker: str
    reader: Callable[[Path], dict[str, Annotations]]
    splits: tuple[str, ...]
    contents: str

    def is_at(self, root: Path) -> bool:
        return any(root.glob(self.marker))

    def read(self, root: Path) -> dict[str, Annotations]:
        """Return the splits, whose file names are relative to `root`."""
        try:
            return self.reader(root)
        except FileNotFoundError as error:
            cause = f"{error.filename} is missing"
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
        ) as error:
            cause = f"{root} can't be read ({type(error).__name__}: {error})"
        raise InputError(f"{cause}. The folder {root} must hold {self.contents}.")


_SPLITS = ("train", "val", "test")
BENCHMARKS = {
    "vg150": Benchmark(
        "vg",
        "VG-SGG*.h5",
        visual_genome.read,
        (*_SPLITS, "detector_train"),
        "VG-SGG-with-attri.h5, VG-SGG-dicts-with-attri.json, image_data.json and the photos in "
        "VG_100K/; DATASET.md at https://github.com/KaihuaTang/Scene-Graph-Benchmark.pytorch "
        "links them",
    ),
    "vg1800": Benchmark(
        "vg",
        "VG.h5",
        partial(visual_genome.read, stem="VG"),
        _SPLITS,
        "VG.h5 and VG-dicts.json of VG-1800, which https://github.com/waxnkw/IETrans-SGG.pytorch "
        "links, with image_data.json and the photos in VG_100K/",
    ),
    "oiv6": Benchmark(
        "openimages/open_image_v6",
        "annotations/vrd-*-anno.json",
        open_images.read,
        _SPLITS,
        "images/, and annotations/ with categories_dict.json and vrd-{train,val,test}-anno.json; "
        "https://github.com/SHTUPLUS/PySGG links them",
    ),
    "gqa200": Benchmark(
        "gqa",
        "GQA_200_*.json",
        gqa.read,
        ("train", "test"),
        "GQA_200_ID_Info.json, GQA_200_Train.json, GQA_200_Test.json and images/; "
        "https://github.com/dongxingning/SHA-GCL-for-SGG links them",
    ),
    "vrd": Benchmark(
        "vrd",
        "annotations_t*.json",
        vrd.read,
        ("train", "test"),
        "objects.json, predicates.json, annotations_{train,test}.json and the photos in "
        "sg_{train,test}_images/, from the Visual Relationship Detection dataset (Lu et al., 2016)",
    ),
}
