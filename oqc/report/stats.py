"""Statistics over seeds. `weighted_contrast` gives every difference, interval and verdict that oqc shows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance
from typing import Any, Literal

from scipy.special import stdtrit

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
    """mean(a) − mean(b) with Welch's interval. Without `b`, that is the t interval of mean(a)."""
    return weighted_contrast([(1, a)] if b is None else [(1, a), (-1, b)], family)


def weighted_contrast(terms: Sequence[tuple[float, Collection[float]]], family: int = 1) -> Contrast:
    """A weighted sum of the means of independent samples, with the interval of Welch and Satterthwaite.

    `family` intervals share the error rate (Bonferroni). There is no interval without two values in each sample, or
    where no sample scatters: a metric may move in steps, so a tie is not certainty.
    """
    mean, level = sum(weight * fmean(sample) for weight, sample in terms), 1 - ALPHA / family
    if any(len(sample) < 2 for _, sample in terms) or not any(_scatters(sample) for _, sample in terms):
        return Contrast(mean, None, level)
    parts = [(weight**2 * variance(sample) / len(sample), len(sample) - 1) for weight, sample in terms]
    total = sum(part for part, _ in parts)
    degrees = 1 / sum((part / total) ** 2 / freedom for part, freedom in parts)
    margin = float(stdtrit(degrees, (1 + level) / 2)) * math.sqrt(total)
    return Contrast(mean, (mean - margin, mean + margin), level)


def _scatters(values: Collection[float]) -> bool:
    return not math.isclose(min(values), max(values))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def best_first(finished: BySeed, metric: Metric, diverged: bool) -> tuple[bool, float]:
    """A sort key that puts rows with a diverged seed last, because their other seeds are not a fair sample."""
    return diverged, -metric.sign * fmean(finished.values()) if finished else math.inf


def sample_std(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None
