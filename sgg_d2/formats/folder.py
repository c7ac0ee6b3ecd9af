"""A dataset folder: its splits' annotation files, and their photos."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from pathlib import Path

from tqdm import tqdm

from sgg_d2.errors import InputError, abridged
from sgg_d2.formats.annotations import (
    AnnotationError,
    Annotations,
    read_annotations,
    read_with_faults,
)
from sgg_d2.formats.benchmarks import BENCHMARKS, Benchmark
from sgg_d2.formats.images import check_size, read_size
from sgg_d2.labels import ImageLabels, Vocabulary

SPLITS = ("train", "val", "test")
SPLIT_FILE = "_annotations.coco.json"  # SGG-Benchmark's and Roboflow's, among a split's photos
CHECKERS, CHECKED_TOGETHER = 4, 1024


@dataclass(frozen=True)
class DatasetFolder:
    """A checked folder. Each split is numbered as in its own file."""

    image_roots: dict[str, Path]
    splits: dict[str, Annotations]

    @property
    def vocabulary(self) -> Vocabulary:
        """The training file's names, then any that only the other splits list."""
        return reduce(or_, (split.vocabulary for split in self.splits.values()))


def split_files(root: Path) -> dict[str, tuple[Path, Path]]:
    """Return each split's annotation file and the folder of its photos, in either layout."""
    found = {}
    for split in SPLITS:
        names = [split, "valid"] if split == "val" else [split]
        places = [(root / f"{name}.json", root / "images") for name in names]
        places += [(root / name / SPLIT_FILE, root / name) for name in names]
        present = [(path, photos) for path, photos in places if path.is_file()]
        if len(present) > 1 and present[0][0] != root / f"{split}.json":
            raise InputError(f"{present[0][0]} and {present[1][0]} are both {split}. Keep one.")
        if present:
            found[split] = present[0]
    return found


def benchmark_at(root: Path) -> Benchmark | None:
    """Return the published layout that a folder has, unless it has a training file of its own."""
    if "train" in split_files(root):
        return None
    return next((benchmark for benchmark in BENCHMARKS.values() if benchmark.is_at(root)), None)


def is_dataset(root: Path) -> bool:
    return "train" in split_files(root) or benchmark_at(root) is not None


def _missing(root: Path, split: str) -> InputError:
    return InputError(
        f"{root}: there is no {split}.json here. A dataset folder holds train.json, optionally "
        f"val.json and test.json, and the photos in images/; or {split}/{SPLIT_FILE} and so on."
    )


def read_split(root: Path, split: str, *, need_relations: bool = True) -> tuple[Annotations, Path]:
    """Return one split and the folder of its photos, which are not checked."""
    if (benchmark := benchmark_at(root)) and split in benchmark.splits:
        return benchmark.read(root)[split], root
    if split not in (files := split_files(root)):
        raise _missing(root, split)
    path, photos = files[split]
    return read_annotations(path, need_relations=need_relations), photos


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
    return DatasetFolder(dict.fromkeys(splits, root), splits)


def read_folder(root: Path) -> DatasetFolder:
    """Read every split and try every image, or raise with all the faults found."""
    if benchmark := benchmark_at(root):
        return with_photos(benchmark, root, benchmark.read(root))
    if "train" not in (files := split_files(root)):
        raise _missing(root, "train")
    splits, faults = {}, []
    for name, (path, photos) in files.items():
        try:
            splits[name], own = read_with_faults(path)
            faults += [*own, *_image_faults(splits[name], photos)]
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise AnnotationError(faults)
    return DatasetFolder({name: photos for name, (_, photos) in files.items()}, splits)


def _image_fault(photos: Path, image: ImageLabels) -> str:
    path = photos / image.file_name
    try:
        check_size(path, read_size(path), (image.width, image.height))
    except InputError as error:
        return f"image {image.image_id}: {error}"
    return ""


def _image_faults(annotations: Annotations, photos: Path) -> Iterator[str]:
    images, heading = annotations.images, f"Checking {annotations.path}"
    with ThreadPoolExecutor(CHECKERS) as pool:  # decoding frees the GIL
        starts = range(0, len(images), CHECKED_TOGETHER)
        chunks = (images[start : start + CHECKED_TOGETHER] for start in starts)
        faults = (x for chunk in chunks for x in pool.map(partial(_image_fault, photos), chunk))
        for fault in filter(None, tqdm(faults, heading, len(images), delay=2)):
            yield f"{annotations.path}: {fault}"
