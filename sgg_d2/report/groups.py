"""Sort results into groups that compare: those of one protocol on the same data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from sgg_d2.analysis.results import Result
from sgg_d2.evaluation.metrics import KS
from sgg_d2.report.runs import SPLITS, Run
from sgg_d2.report.splits import Split

TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
HEADLINES = [
    *(f"{name}@{k}" for name in ("R", "mR", "F") for k in KS),
    *("wmAP_rel", "wmAP_phr", "score_wtd", "AP50", "head_AP50", "tail_AP50"),
]


@dataclass(frozen=True)
class Entry:
    """One run's result on one split.

    Attributes:
        data: the run's own split, if it was found. It speaks for the dataset's other splits too.
    """

    run: Run
    split: str
    data: Split | None

    @property
    def result(self) -> Result:
        return self.run.results[self.split]

    @cached_property
    def facts(self) -> dict[str, str]:
        """The protocol, in words."""
        protocol = self.result.protocol
        task = protocol.task or protocol.name or "unknown"
        images = None if protocol.images is None else f"{protocol.images:,}"
        if protocol.images_with_relations not in (None, protocol.images):
            images = f"{images} ({protocol.images_with_relations:,} with relations)"
        facts = {
            "Task": TASK_NAMES.get(task, task),
            "Data": self.run.dataset(self.split),
            "Split": self.split,
            "Images": images,
            "IoU": protocol.iou and f"at least {protocol.iou}",
            "Relation NMS": protocol.relation_nms,
            "Graph constraint": protocol.graph_constraint,
            "Averaging": protocol.averaging,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def differences(self, other: "Entry") -> list[str]:
        """Return the facts that keep two results from comparing."""
        ours, theirs = self.facts, other.facts
        differs = {name: ours.get(name) != theirs.get(name) for name in ours | theirs}
        if self.data and other.data and self.run.split == other.run.split:
            differs["Data"] = self.data.digest != other.data.digest  # names prove nothing
        if self.result.recalls and other.result.recalls:
            differs["Data"] |= self.result.recalls.keys() != other.result.recalls.keys()
        return [name for name in differs if differs[name]]


@dataclass(frozen=True)
class Group:
    entries: list[Entry]

    @property
    def facts(self) -> dict[str, str]:
        return self.entries[0].facts

    @property
    def title(self) -> str:
        title = "{Task} on {Data}, {Split} split".format_map(self.facts)
        nms = self.facts.get("Relation NMS", "none")
        return title if nms == "none" else f"{title}, {nms} relation NMS"

    @property
    def is_main(self) -> bool:
        """Whether it has a result that stands for its run."""
        return any(entry.split == entry.run.split for entry in self.entries)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(key for entry in self.entries for key in entry.result.scores))

    @property
    def headlines(self) -> list[str]:
        return [key for key in HEADLINES if key in self.metrics]

    @cached_property
    def caveats(self) -> dict[str, tuple[str, ...]]:
        """What the runs differ in all the same, and the metrics that then do not compare."""
        protocols = [entry.result.protocol for entry in self.entries]
        aspects: list[tuple[str, tuple[str, ...], list[object]]] = [
            ("training counts", (), [p.training_counts for p in protocols]),
            ("head predicates", ("HR", "TR"), [set(p.head_predicates or ()) for p in protocols]),
            ("zero-shot triplets", ("zR", "ng-zR"), [p.zero_shot for p in protocols]),
        ]
        caveats: dict[str, tuple[str, ...]] = {}
        for aspect, metrics, values in aspects:
            known = [value for value in values if value]
            if any(value != known[0] for value in known):
                consequence = f", so {' and '.join(metrics)} do not compare" if metrics else ""
                caveats[f"These runs differ in their {aspect}{consequence}."] = metrics
        return caveats

    def cell(self, entry: Entry, metric: str) -> tuple[str, bool]:
        """Return a score as it is printed, and whether it is the best of several that compare."""
        if metric not in entry.result.scores:
            return "n/a", False
        own = round(entry.result.scores[metric], 1)
        scores = {round(e.result.scores.get(metric, own), 1) for e in self.entries}
        compares = not any(metric.split("@")[0] in names for names in self.caveats.values())
        return f"{own:.1f}", compares and len(scores) > 1 and own == max(scores)


def group_results(runs: Sequence[Run], data: Mapping[Run, Split]) -> list[Group]:
    """Return the main groups, then the others."""
    groups: list[Group] = []
    for split in SPLITS:
        for run in (run for run in runs if split in run.results):
            entry = Entry(run, split, data.get(run))
            for group in groups:
                if not any(map(entry.differences, group.entries)):
                    group.entries.append(entry)
                    break
            else:
                groups.append(Group([entry]))
    return sorted(groups, key=lambda group: not group.is_main)


def differing_facts(groups: Sequence[Group]) -> list[str]:
    """Return the facts in which some of the groups differ from the first."""
    pairs = product((entry for group in groups[:1] for entry in group.entries), groups[1:])
    found = (entry.differences(group.entries[0]) for entry, group in pairs)
    return list(dict.fromkeys(name for names in found for name in names))
