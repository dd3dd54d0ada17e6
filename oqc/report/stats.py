"""Statistics over seeds, as pure functions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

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


def sample_std(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


@dataclass(frozen=True)
class Estimate:
    """The mean of one value a seed, usually a paired difference, with its two-sided t interval. False with no seed."""

    values: BySeed
    family: int = 1  # how many intervals share ALPHA (Bonferroni)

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
        if (spread := self.spread) is None:
            return None
        n = len(self.values)
        half = float(stats.t.isf(ALPHA / self.family / 2, n - 1)) * spread / math.sqrt(n)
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
