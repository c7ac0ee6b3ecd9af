"""Find the images that a run was scored on."""

import hashlib
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.folder import benchmark_at, read_split, split_files
from sgg_d2.formats.sources import Source
from sgg_d2.labels import ImageLabels
from sgg_d2.report.runs import Run, last_part

PHOTOS_TRIED = 20


@dataclass(frozen=True, eq=False)
class Split:
    annotations: Annotations
    image_root: Path

    @cached_property
    def digest(self) -> str:
        """What tells whether two splits hold the same, wherever they lie and however numbered."""
        names, digest = self.annotations.vocabulary, hashlib.sha256()
        for image in self._in_order:
            classes = [names.objects[c] for c in image.classes]
            rows = sorted((s, o, names.predicates[p]) for s, o, p in image.relations.tolist())
            digest.update(repr((last_part(image.file_name), classes, rows)).encode())
            digest.update(image.boxes.tobytes())
        return digest.hexdigest()

    @cached_property
    def _in_order(self) -> list[ImageLabels]:
        return sorted(self.annotations.images, key=lambda image: image.file_name)

    @cached_property
    def related(self) -> list[ImageLabels]:
        return [image for image in self._in_order if len(image.relations)]

    @cached_property
    def counts(self) -> Counter[str]:
        """The annotated relations of each predicate."""
        names = self.annotations.vocabulary.predicates
        return Counter(names[p] for image in self.related for p in image.relations[:, 2].tolist())

    def sample(self, limit: int) -> list[ImageLabels]:
        """Draw images with relations, the same ones for every run and every report."""
        if len(self.related) <= limit:
            return self.related
        return random.Random(0).sample(self.related, limit)

    def source(self, image: ImageLabels) -> Source:
        size = image.width, image.height
        return Source(self.image_root / image.file_name, image.file_name, image.image_id, size)


class SplitFinder:
    """Looks in a run's own dataset folder and then in the given ones, and reads each once."""

    def __init__(self, folders: Sequence[Path] = ()):
        for folder in folders:
            if not (benchmark_at(folder) or split_files(folder)):
                raise InputError(
                    f"{folder}: not a dataset folder. --data takes one with images/, and a "
                    "test.json or a val.json."
                )
        self.folders = list(folders)
        self._read = cache(_read_split)

    def find(self, run: Run, split: str) -> Split:
        """Return the first candidate that fits the run's results, or raise every misfit."""
        faults = []
        for place in (*_own_places(run, split), *self.folders):
            try:
                found = self._read(place, split)
                _check_fit(found, run, split)
                return found
            except (InputError, ImportError, OSError) as error:
                faults.append(str(error))
        raise InputError("\n".join(faults) or f"{run.settings.folder}: there is no such folder.")


def _own_places(run: Run, split: str) -> Iterator[Path | str]:
    """Yield the run's dataset folder, or else its name in detectron2's catalog."""
    if run.settings.folder:
        # A relative path began wherever training did, which is mostly somewhere above the run.
        starts = (Path.cwd(), *run.folder.resolve().parents)
        folders = ((start / run.settings.folder).resolve() for start in starts)
        yield from dict.fromkeys(filter(Path.is_dir, folders))
    elif name := run.registered_name(split):
        yield name


def _read_split(place: Path | str, split: str) -> Split:
    if isinstance(place, str):
        return _registered(place)
    return Split(*read_split(place, split))


def _registered(name: str) -> Split:
    require_detectron2()
    from sgg_d2.catalog import labels_of, vocabulary_of
    from sgg_d2.data.novel import BASE_SUFFIX

    name = name.removesuffix(BASE_SUFFIX)
    return Split(Annotations(Path(name), vocabulary_of(name), labels_of(name)), Path())


def _check_fit(found: Split, run: Run, split: str) -> None:
    result, annotations = run.results[split], found.annotations
    images = annotations.images
    if result.protocol.images not in (None, len(images)):
        raise InputError(
            f"{annotations.path} has {len(images)} images, but the run was scored on "
            f"{result.protocol.images}."
        )
    if missing := result.recalls.keys() - set(annotations.vocabulary.predicates):
        raise InputError(f"{annotations.path} lacks the run's predicate {min(missing)!r}.")
    if not any(found.source(image).path.is_file() for image in images[:PHOTOS_TRIED]):
        raise InputError(f"{found.image_root} lacks the photos of {annotations.path}.")
