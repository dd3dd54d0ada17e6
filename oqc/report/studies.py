"""A study: the rows of one table, from a stored plan or from runs that belong to none."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from oqc.records.plan import Plan
from oqc.report.paper import AXES
from oqc.report.protocol import Identity, as_key, describe, protocol_of, shared, spell, telling_apart
from oqc.report.rows import Row, Run

RunsByHash = Mapping[str, Mapping[int, Run]]

DEFAULT_BASELINES = ("afbo", "mlp", "linear_probe")


@dataclass(frozen=True, eq=False)
class Study:
    key: str  # unique, and safe as a file name
    title: str
    rows: Sequence[Row]
    baseline: Row | None
    contrasts: Sequence[tuple[Row, Row]] = ()  # the primary ones
    plan: Plan | None = None
    borrowed: bool = False  # its only runs are those of another study that is further along
    output_dir: str = ""  # of its sweep, as commands name it

    @property
    def started(self) -> bool:
        return not self.borrowed and any(row.runs for row in self.rows)

    @property
    def partial(self) -> bool:
        return any(row.partial for row in self.rows)

    @property
    def at_paper_size(self) -> bool:
        if not (self.plan and self.plan.paper_protocol):
            return False
        return not self.partial and all(row.split == "test" for row in self.rows)

    @property
    def standing(self) -> str:
        if self.at_paper_size:
            return "at the paper's size"
        return "not the paper's protocol" if self.plan else "outside any study"

    @property
    def protocol(self) -> str:
        return describe(shared([row.identity for row in self.rows]))

    @property
    def family(self) -> int:
        return max(1, len(self.contrasts))

    def is_primary(self, a: Row, b: Row) -> bool:
        return (a, b) in self.contrasts or (b, a) in self.contrasts

    def find(self, name: str) -> Row | None:
        """The row of that name, else the plainest row of that variant."""
        named = [row for row in self.rows if row.name == name]
        rows = named or [row for row in self.rows if row.variant == name]
        return min(rows, key=lambda row: len(row.departures), default=None)


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:80]


def planned_studies(plan: Plan, runs: RunsByHash, claimed: set[tuple[str, int]]) -> list[Study]:
    """The plan's study, and a second one where it has both holdout and test rows.

    A row takes its planned seeds, and further ones that no other plan has `claimed`.
    """
    rows = []
    for row in plan.rows:
        found = runs.get(row.hash, {})
        own = {seed: run for seed, run in found.items() if seed in row.seeds or (row.hash, seed) not in claimed}
        rows.append(Row(row.name, row.variant, row.dataset, row.hash, row.identity, own, row.seeds))

    studies: list[Study] = []
    for split in ("test", "holdout"):
        if part := {row.name: row for row in rows if row.split == split}:
            key = f"{plan.key}-holdout" if studies else plan.key
            contrasts = [(part[a], part[b]) for a, b in plan.contrasts if a in part and b in part]
            studies.append(Study(file_name(key), key, list(part.values()), part.get(plan.baseline), contrasts, plan))
    return studies


def mark_borrowed(studies: Sequence[Study]) -> list[Study]:
    """Studies share runs, so running one would otherwise make the others look half done."""
    runs = {study: {run.place for row in study.rows for run in row.runs.values()} for study in studies}
    done = {s: min(1, len(runs[s]) / max(1, sum(len(row.planned) for row in s.rows))) for s in studies}
    return [
        replace(study, borrowed=any(runs[study] <= runs[other] and done[study] < done[other] for other in studies))
        for study in studies
    ]


def loose_studies(runs: RunsByHash, planned: set[str]) -> list[Study]:
    """A study for each protocol that has runs of no plan, with the planned rows of that protocol beside them.

    Rows that are alone in their protocol share a table, with no baseline.
    """
    by_protocol = defaultdict(list)
    for hash, seeds in sorted(runs.items()):
        if first := next((run.result for run in seeds.values() if run.result), None):
            row = Row(first.variant, first.variant, first.dataset, hash, first.identity, seeds)
            by_protocol[row.dataset, row.split, as_key(protocol_of(row.identity))].append(row)
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for (dataset, split, protocol), rows in by_protocol.items():
        if any(row.hash not in planned for row in rows):
            groups[dataset, split, protocol if len(rows) > 1 else ""] += rows

    protocols: dict[tuple[str, str], list[Identity]] = defaultdict(list)
    for (dataset, split, protocol), rows in groups.items():
        protocols[dataset, split] += [protocol_of(rows[0].identity)] if protocol else []
    apart = {place: telling_apart(found) for place, found in protocols.items()}

    studies = []
    for (dataset, split, protocol), rows in sorted(groups.items()):
        key = f"runs-{file_name(dataset)}-{hashlib.sha256(f'{split}{protocol}'.encode()).hexdigest()[:6]}"
        detail = spell(rows[0].identity, apart[dataset, split]) if protocol else ""
        if not protocol and protocols[dataset, split]:
            detail = "other protocols"
        study = Study(key, f"runs on {dataset}" + (f" ({detail})" if detail else ""), _named(rows), None)
        baselines = (study.find(name) for name in DEFAULT_BASELINES if protocol)
        studies.append(replace(study, baseline=next(filter(None, baselines), None)))
    return studies


def _named(rows: Sequence[Row]) -> list[Row]:
    """In the usual order, each under its variant and the settings that set it apart."""
    protocol_keys = telling_apart([protocol_of(row.identity) for row in rows])
    own_keys = {}
    for variant in {row.variant for row in rows}:
        alike = [row for row in rows if row.variant == variant]
        known = {*protocol_keys, *(key for row in alike for key in row.departures)}
        seen = {as_key([row.identity.get(key) for key in sorted(known)]) for row in alike}
        own_keys[variant] = [] if len(seen) == len(alike) else telling_apart([row.identity for row in alike])

    named = []
    for row in rows:
        keys = list(dict.fromkeys([*protocol_keys, *row.departures, *own_keys[row.variant]]))
        named.append(replace(row, name=f"{row.variant} {spell(row.identity, keys)}".strip()))
    order = {variant: place for place, variant in enumerate(AXES)}
    return sorted(named, key=lambda row: (order.get(row.variant, len(order)), _naturally(row.name)))


def _naturally(name: str) -> list[str | float]:
    """Sorts rank 8 before rank 16."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", name))]
