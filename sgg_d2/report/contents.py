"""Gather all that a report says. What can't be had is explained, and stops nothing else."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sgg_d2.errors import InputError, MissingDependencyError
from sgg_d2.report.gallery import Photo, gallery_of
from sgg_d2.report.groups import Group, group_results
from sgg_d2.report.judging import Judgement, judge
from sgg_d2.report.runs import Run
from sgg_d2.report.splits import Split, SplitFinder

NO_GRAPHS = "No confusions or graphs:"


@dataclass(frozen=True)
class Report:
    """
    Attributes:
        failed: whether a model or a photo was there to be used, but was not usable.
    """

    runs: Sequence[Run]
    groups: list[Group]
    judgements: list[Judgement]
    photos: list[Photo]
    failed: bool

    @classmethod
    def of(
        cls, runs: Sequence[Run], folders: Sequence[Path], *, max_images: int, max_photos: int
    ) -> Self:
        """Run the models, and add to each run's notes what it lacks.

        Args:
            folders: where else the runs' datasets may be.
        """
        data = _find_data(runs, folders)
        judgements, failed = [], False
        for run, split in data.items():
            if not run.settings.has_relations:
                continue
            if not (run.folder / "model").is_dir():
                run.notes.append(f"{NO_GRAPHS} it has no model folder.")
            elif not split.related:
                run.notes.append(f"{NO_GRAPHS} its {run.split} split has no relations.")
            elif judgement := _judged(run, split, max_images):
                judgements.append(judgement)
                failed |= judgement.unreadable > 0
            else:
                failed = True
        photos = gallery_of(judgements, max_photos)
        return cls(runs, group_results(runs, data), judgements, photos, failed)


def _find_data(runs: Sequence[Run], folders: Sequence[Path]) -> dict[Run, Split]:
    finder, data, faults = SplitFinder(folders), {}, {}
    for run in runs:
        try:
            if run.split:
                data[run] = finder.find(run, run.split)
        except InputError as error:
            faults[run] = error
    used = {split.image_root for split in data.values()}
    unused = [folder for folder in folders if not any(folder in (x, x.parent) for x in used)]
    for run, fault in faults.items():
        if unused:
            raise InputError(
                f"--data {unused[0]} is not the dataset of {run.folder}:\n{fault}\n"
                "Pass the folder that it was scored on, or leave --data out."
            )
        if run.settings.has_relations:
            print(f"{run.folder}: {fault}", file=sys.stderr)
            run.notes.append(
                f"{NO_GRAPHS} its dataset, {run.dataset(run.split)}, has moved or changed. "
                "Pass its folder as --data."
            )
    return data


def _judged(run: Run, split: Split, limit: int) -> Judgement | None:
    """Errors name paths, so they go to the terminal, and the page gets their gist."""
    try:
        judgement = judge(run, split, limit)
    except (InputError, MissingDependencyError, OSError) as error:
        print(f"{run.folder}: {error}", file=sys.stderr)
        cause = "could not be run on its split"
        if isinstance(error, MissingDependencyError):
            cause = "needs a package that is not installed"
        run.notes.append(f"{NO_GRAPHS} its model {cause}. The command printed the error.")
        return None
    if judgement.unreadable:
        run.notes.append(f"{judgement.unreadable} unreadable photo(s) were left out of its sample.")
    return judgement
