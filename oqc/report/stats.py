"""Statistics over seeds. `contrast` gives every difference, interval and verdict that oqc shows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, stdev
from typing import Any, Literal
from warnings import catch_warnings

from scipy import stats

from oqc.records.metric import Metric

ALPHA = 0.05

BySeed = Mapping[int, float]


@dataclass(frozen=True)
class Contrast:
    """The difference of two means."""

    mean: float
    interval: tuple[float, float] | None
    level: float

    def verdict(self, bound: float = 0.0) -> Literal["above", "below", "inconclusive"]:
        """On which side of `bound` the whole interval lies."""
        low, high = self.interval or (bound, bound)
        return "above" if low > bound else "below" if high < bound else "inconclusive"

    def times(self, sign: int) -> "Contrast":
        low, high = sorted(sign * bound for bound in self.interval or (0, 0))
        return Contrast(sign * self.mean, self.interval and (low, high), self.level)


def contrast(a: Collection[float], b: Collection[float] | None = None, family: int = 1) -> Contrast:
    """mean(a) − mean(b) with Welch's interval. Without `b`, that is the t interval of mean(a).

    `family` intervals share the error rate (Bonferroni). There is no interval without two values on each side, or
    where neither side scatters: a metric may move in steps, so a tie is not certainty.
    """
    first, second = tuple(a), (0.0,) * len(a) if b is None else tuple(b)
    level = 1 - ALPHA / family
    return Contrast(fmean(first) - fmean(second), _welch(first, second, level), level)


@lru_cache(maxsize=10_000)  # a report shows each difference in several places
def _welch(a: tuple[float, ...], b: tuple[float, ...], level: float) -> tuple[float, float] | None:
    if min(len(a), len(b)) < 2 or not (_scatters(a) or _scatters(b)):
        return None
    with catch_warnings(action="ignore", category=RuntimeWarning):  # about a side whose values are all equal
        low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval(level)
    return float(low), float(high)


def _scatters(values: Sequence[float]) -> bool:
    return not math.isclose(min(values), max(values))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def best_first(finished: BySeed, metric: Metric, diverged: bool) -> tuple[bool, float]:
    """A sort key that puts rows with a diverged seed last, because their other seeds are not a fair sample."""
    return diverged, -metric.sign * fmean(finished.values() or [0])


def sample_std(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None
