"""Comparisons between rows, and the rules that turn them into a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from oqc.paper.arms import Arm, Source
from oqc.paper.published import is_plain, paper_gain
from oqc.report.stats import BySeed, Estimate
from oqc.report.views import TO_DO, RowView, changed_code, differences

Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]
Side = RowView | str  # a row, or the name of one that the arm lacks

MACHINE_ZERO = 1e-5  # of a cosine in float32


@dataclass(frozen=True)
class Exceeds:
    """The statement that the mean of `values` is above `bound`."""

    label: str
    values: BySeed
    rows: Sequence[RowView | None] = ()  # None for one that the study lacks
    family: int = 1
    primary: bool = False
    bound: float = 0.0
    paper: float | None = None
    digits: int = 2
    unit: str = ""

    @cached_property
    def estimate(self) -> Estimate:
        return Estimate(self.values, self.family)

    @property
    def falls_short(self) -> bool:
        """Whether the whole interval lies below the paper's figure."""
        return bool(self.paper and self.estimate.interval and self.estimate.interval[1] < self.paper)

    @cached_property
    def flaw(self) -> str | None:
        """What makes the values unfit for a verdict, however clear they look."""
        rows = [row for row in self.rows if row and len(row.ended)]
        if len(rows) < len(self.rows) or changed_code(rows):
            return None
        if any(row.seeds("diverged") for row in rows):  # the seeds that survived are no fair sample
            return "runs diverged"
        if len({row.first("data.fingerprint") for row in rows}) > 1:
            return "runs had different data"
        return None

    @cached_property
    def verdict(self) -> Verdict:
        if self.flaw:
            return "inconclusive"
        if not self.estimate:
            return "not run"
        low, high = self.estimate.interval or (self.bound, self.bound)
        return "supported" if low > self.bound else "contradicted" if high < self.bound else "inconclusive"


@dataclass(frozen=True)
class Vanishes:
    """The statement that the projection removes an overlap. It is arithmetic, so one seed can show it."""

    label: str
    values: BySeed  # after the projection, in the layer where it is largest
    before: BySeed
    rows: Sequence[RowView | None] = ()

    @property
    def verdict(self) -> Verdict:
        if not self.values:
            return "not run"
        if max(self.values.values()) >= MACHINE_ZERO:
            return "contradicted"
        was_there = all(self.before.get(seed, 0) >= MACHINE_ZERO for seed in self.values)
        return "supported" if was_there else "inconclusive"


Part = Exceeds | Vanishes


@dataclass(frozen=True)
class Evidence:
    source: Source
    parts: Sequence[Part]

    @property
    def verdict(self) -> Verdict:
        """A claim holds when all its parts do, and falls with any one."""
        verdicts = {part.verdict for part in self.parts}
        if "contradicted" in verdicts:
            return "contradicted"
        return verdicts.pop() if len(verdicts) == 1 else "inconclusive"

    @property
    def made(self) -> list[Part]:
        """The comparisons that could be made."""
        return [part for part in self.parts if part.verdict != "not run"]

    @property
    def rows(self) -> list[RowView]:
        """Those behind the verdict."""
        return list(dict.fromkeys(row for part in self.made for row in part.rows if row))

    @property
    def exploratory(self) -> bool:
        """Whether the verdict rests on a comparison that was not named beforehand."""
        tested = [part for part in self.made if isinstance(part, Exceeds)]
        if against := [part for part in tested if part.verdict == "contradicted"]:
            return not any(part.primary for part in against)
        return not all(part.primary for part in tested)

    @property
    def changed_code(self) -> list[str]:
        """What kept comparisons from being made although their rows have runs."""
        rows = ([row for row in part.rows if row] for part in self.parts)
        return sorted({name for each in rows for name in changed_code(each)})

    @property
    def unmeasured(self) -> bool:
        """Whether the runs are all there and only the measurement is missing, so that a sweep would add nothing."""
        rows = [row for part in self.parts for row in part.rows if row]
        done = all(len(row.ended) and not awaits_seeds(row) for row in rows)
        return not self.made and bool(rows) and done and not self.changed_code


def awaits_seeds(row: RowView) -> bool:
    return bool(set(row.planned).intersection(row.seeds("damaged", *TO_DO)))


def above(arm: Arm, pairs: Sequence[tuple[Side, Side]], measure: str = "top1", digits: int = 2) -> Iterator[Evidence]:
    """In each pair the first is above the second."""
    study = arm.view.study
    parts = []
    for a, b in pairs:
        label = " − ".join(side if isinstance(side, str) else side.name for side in (a, b))
        if isinstance(a, str) or isinstance(b, str):
            parts.append(Exceeds(label, {}, [None]))
            continue
        primary = measure == "top1" and study.is_primary(a.name, b.name)
        # An exploratory comparison never passes more easily than a primary one.
        family = study.family if primary else max(study.family, len(pairs))
        known = measure == "top1" and is_plain(a) and is_plain(b)
        theirs = paper_gain(arm.dataset, a.variant, b.variant) if known else None
        parts.append(Exceeds(label, differences(a, b, measure), (a, b), family, primary, paper=theirs, digits=digits))
    if any(all(part.rows) for part in parts):
        yield Evidence(arm.source, parts)


def variants_above(
    arm: Arm, winners: Sequence[str], losers: Sequence[str], measure: str = "top1", digits: int = 2
) -> Iterator[Evidence]:
    pairs = [(arm.plain(a) or a, arm.plain(b) or b) for a in winners for b in losers if a != b]
    return above(arm, pairs, measure, digits)


def ranked(found: Iterable[Evidence]) -> list[Evidence]:
    """In an order that never looks at an outcome, and without evidence whose runs an earlier one has."""

    def order(each: Evidence) -> tuple[bool, bool, int, float, int]:
        primary = sum(isinstance(part, Exceeds) and part.primary for part in each.made)
        made = len(each.made)
        return not each.source.at_paper_size, made < len(each.parts), -primary, -each.source.work, -made

    kept = []
    seen: list[set[tuple[str, int]]] = []
    for each in sorted(found, key=order):
        runs = {(row.hash, seed) for row in each.rows for seed in row.ended.index}
        if not (runs and any(runs <= earlier for earlier in seen)):
            kept.append(each)
            seen.append(runs)
    return kept


def seeds_to_settle(parts: Sequence[Part]) -> float | None:
    """The seeds for the first part that leans against the claim to fall, else for all open parts to hold."""
    against: list[float] = []
    in_favour: list[float] = []
    for part in parts:
        if isinstance(part, Exceeds) and part.verdict == "inconclusive":
            if part.flaw or (seeds := part.estimate.seeds_to_exclude(part.bound)) is None:
                return None
            side = against if part.estimate.mean < part.bound else in_favour
            side.append(seeds)
    return min(against) if against else max(in_favour, default=None)
