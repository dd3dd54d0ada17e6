"""Statistics over seeds, as pure functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 100

BySeed = Mapping[int, float]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def minus(a: BySeed, b: BySeed) -> BySeed:
    """On the seeds that both have."""
    return {seed: a[seed] - b[seed] for seed in sorted(a.keys() & b.keys())}


def best_first(finished: BySeed, diverged: bool) -> tuple[bool, float]:
    """A sort key. What diverged comes last: the seeds that survived are no fair sample."""
    return diverged, -fmean(finished.values() or [0])


def sample_std(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


class Pooled(NamedTuple):
    spread: float  # the standard deviation of a difference between two rows on one seed
    freedom: int


def pooled_spread(rows: Sequence[BySeed]) -> Pooled | None:
    """As in a randomised block design whose blocks are the seeds: what neither the row nor the seed explains.

    It takes all rows to scatter alike. They must have the same seeds.
    """
    if len(rows) < 2 or len(rows[0]) < 2:
        return None
    table = np.array([[row[seed] for seed in rows[0]] for row in rows])
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    freedom = (len(rows) - 1) * (len(rows[0]) - 1)
    spread = math.sqrt(2 * np.sum(residuals**2) / freedom)
    return Pooled(spread, freedom) if spread > 1e-9 else None


def scatters_more(rows: Sequence[BySeed], index: int) -> bool:
    """Whether that row's seeds scatter more than the others' do, by an F test at ALPHA over all rows."""
    own, others = rows[index], [row for place, row in enumerate(rows) if place != index]
    if not (pooled := pooled_spread(others)):
        return False
    found = stdev(own[seed] - fmean(row[seed] for row in others) for seed in own) ** 2
    expected = pooled.spread**2 / 2 * len(rows) / len(others)
    return bool(stats.f.sf(found / expected, len(own) - 1, pooled.freedom) < ALPHA / len(rows))


@dataclass(frozen=True)
class Estimate:
    """The mean of one value a seed, usually a paired difference, with its two-sided t interval. False with no seed."""

    values: BySeed
    family: int = 1  # how many intervals share ALPHA: Bonferroni, since Holm's verdicts match no interval
    pooled: Pooled | None = None  # in place of the values' own spread

    def __len__(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return fmean(self.values.values())

    @property
    def level(self) -> float:
        return 1 - ALPHA / self.family

    @cached_property
    def spread(self) -> float | None:
        """None for one value, and for equal ones: accuracy moves in steps, so a tie is not certainty."""
        std = sample_std(values := list(self.values.values()))
        return std if std is not None and std > 1e-9 * max(map(abs, values)) + 1e-12 else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        n = len(self.values)
        spread, freedom = self.pooled or (self.spread, n - 1)
        if spread is None or not n:
            return None
        half = float(stats.t.isf(ALPHA / self.family / 2, freedom)) * spread / math.sqrt(n)
        return self.mean - half, self.mean + half

    def seeds_to_exclude(self, bound: float = 0.0) -> float | None:
        """How many seeds in all make the interval exclude `bound`, with probability POWER.

        Takes the observed mean and spread for the true ones. Infinite past MOST_SEEDS, None with no spread.
        """
        if (spread := self.spread) is None:
            return None
        n = np.arange(len(self.values) + 1, MOST_SEEDS + 1)
        critical = stats.t.isf(ALPHA / self.family / 2, n - 1)
        power = stats.nct.sf(critical, n - 1, abs(self.mean - bound) / spread * np.sqrt(n))
        enough = n[power >= POWER]
        return int(enough[0]) if enough.size else math.inf
