"""A group's recall per predicate, as the rows of a table."""

from dataclasses import dataclass
from typing import Self

from sgg_d2.report.groups import Group


@dataclass(frozen=True)
class RecallRow:
    """A predicate, its relations in training and in the split if known, and each run's R@100."""

    name: str
    is_head: bool
    trained: int | None
    annotated: int | None
    recalls: list[float | None]


@dataclass(frozen=True)
class RecallTable:
    """
    Attributes:
        rows: commonest in training first.
        unused: the predicates that the split never uses, whose recall of 0 says nothing.
    """

    group: Group
    rows: list[RecallRow]
    unused: list[str]

    @classmethod
    def of(cls, group: Group) -> Self:
        results = [entry.result for entry in group.entries]
        trained = next((c for r in results if (c := r.protocol.training_counts)), {})
        found = (e.data for e in group.entries if e.data and e.split == e.run.split)
        annotated = next((data.counts for data in found), None)
        head = results[0].protocol.head_predicates or ()
        rows = [
            RecallRow(
                name,
                name in head,
                trained.get(name),
                None if annotated is None else annotated[name],
                [result.recalls.get(name) for result in results],
            )
            for name in dict.fromkeys(name for result in results for name in result.recalls)
        ]
        rows.sort(key=lambda row: (-(row.trained or 0), not row.is_head, -(row.annotated or 0)))
        unused = [row.name for row in rows if row.annotated == 0]
        return cls(group, [row for row in rows if row.annotated != 0], unused)
