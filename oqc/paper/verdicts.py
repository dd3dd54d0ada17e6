"""The rules that turn values by seed into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from oqc.report.stats import BySeed, Estimate
from oqc.report.views import RowView, changed_code

Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]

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

    @cached_property
    def flaw(self) -> str | None:
        """What makes the values unfit for a verdict, however clear they look."""
        rows = [row for row in self.rows if row and len(row.ended)]
        if len(rows) < len(self.rows) or changed_code(rows):
            return None
        if diverged(rows):  # the seeds that survived are no fair sample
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


def diverged(rows: Sequence[RowView | None]) -> list[str]:
    return [row.name for row in rows if row and row.seeds("diverged")]


def combine(parts: Sequence[Part]) -> Verdict:
    """A claim holds when all its parts do, and falls with any one."""
    verdicts = {part.verdict for part in parts}
    if "contradicted" in verdicts:
        return "contradicted"
    return verdicts.pop() if len(verdicts) == 1 else "inconclusive"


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
