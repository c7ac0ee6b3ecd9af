"""A dataset folder: train.json, optionally val.json and test.json, and images/."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

from tqdm import tqdm

from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.annotations import AnnotationError, Annotations, read_annotations
from sgg_d2.formats.benchmarks import BENCHMARKS, Benchmark
from sgg_d2.formats.images import check_size, read_size
from sgg_d2.labels import Vocabulary

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class DatasetFolder:
    """A checked folder. Each split is numbered as in its own file."""

    image_root: Path
    splits: dict[str, Annotations]

    @property
    def vocabulary(self) -> Vocabulary:
        """The training file's names, then any that only the other splits list."""
        return reduce(or_, (split.vocabulary for split in self.splits.values()))


def benchmark_at(root: Path) -> Benchmark | None:
    """Return the published layout that a folder has, unless it has a train.json of its own."""
    if (root / "train.json").is_file():
        return None
    return next((benchmark for benchmark in BENCHMARKS.values() if benchmark.is_at(root)), None)


def with_photos(benchmark: Benchmark, root: Path, splits: dict[str, Annotations]) -> DatasetFolder:
    """Check only that photos are there: published sets record some sizes wrongly, and stay so."""
    names = {image.file_name for split in splits.values() for image in split.images}
    folders = {name.rpartition("/")[0] for name in names}
    present = {f"{folder}/{path.name}" for folder in folders for path in (root / folder).glob("*")}
    if missing := sorted(names - present):
        raise InputError(
            f"{root} lacks {len(missing)} photo(s): {abridged(missing, 3)}. "
            f"It must hold {benchmark.contents}."
        )
    return DatasetFolder(root, splits)


def read_folder(root: Path) -> DatasetFolder:
    """Read every split and try every image, or raise with all the faults found."""
    if benchmark := benchmark_at(root):
        return with_photos(benchmark, root, benchmark.read(root))
    if not (root / "train.json").is_file():
        raise InputError(
            f"{root}: there is no train.json here. A dataset folder holds train.json, "
            "optionally val.json and test.json, and the photos in images/."
        )
    splits, faults = {}, []
    for name in SPLITS:
        if (path := root / f"{name}.json").exists():
            try:
                splits[name] = read_annotations(path)
                faults += _image_faults(splits[name], root / "images")
            except AnnotationError as error:
                faults += error.faults
    if faults:
        raise AnnotationError(faults)
    return DatasetFolder(root / "images", splits)


def _image_faults(annotations: Annotations, image_root: Path) -> list[str]:
    faults = []
    for image in tqdm(annotations.images, f"Checking {annotations.path.name}", delay=2):
        path = image_root / image.file_name
        try:
            check_size(path, read_size(path), (image.width, image.height))
        except InputError as error:
            faults.append(f"{annotations.path}: image {image.image_id}: {error}")
    return faults
