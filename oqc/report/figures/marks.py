"""Panels that list their rows from top to bottom, each with its seeds, its mean and a bar."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from textwrap import fill
from typing import Any, TypeVar

from matplotlib.axes import Axes

from oqc.records.metric import Metric
from oqc.report.figures.style import GUIDE, variant_look
from oqc.report.formats import capitalized, mean_and_std, with_interval
from oqc.report.stats import BySeed, Contrast, sample_std

T = TypeVar("T")

_FAR = 5  # a value this many times the others' range away is left off the axis, as it would flatten them


@dataclass(frozen=True)
class Mark:
    """One line of a figure that lists its rows: the seeds' values, with a bar around their mean."""

    label: str
    variant: str
    values: Sequence[float]
    bar: tuple[float, float] | None
    text: str  # stands in for it where it lies off the scale
    strong: bool = False
    hollow: bool = False
    heading: str = ""  # a line that only introduces those below it


def wrapped(label: str) -> str:
    """A long label on one line would leave the panels no room."""
    return fill(label, 45)


def with_headings(parts: Mapping[str, Sequence[T]], mark_of: Callable[[T], Mark]) -> list[Mark]:
    marks = []
    for heading, rows in parts.items():
        marks += [Mark("", "", [], None, "", heading=capitalized(heading))] * bool(heading) + list(map(mark_of, rows))
    return marks


def score_mark(label: str, variant: str, by_seed: BySeed, metric: Metric, strong: bool = False) -> Mark:
    values = list(by_seed.values())
    bar = (fmean(values) - std, fmean(values) + std) if (std := sample_std(values)) else None
    return Mark(wrapped(label), variant, values, bar, mean_and_std(by_seed, metric.digits), strong)


def difference_mark(
    label: str, variant: str, first: BySeed, found: Contrast | None, metric: Metric, strong: bool = False
) -> Mark:
    """The dots of a difference are the seeds of the first row, minus the mean of the second."""
    if found is None:
        return Mark(label, variant, [], None, "")
    values = [value - fmean(first.values()) + found.mean for value in first.values()]
    return Mark(label, variant, values, found.interval, with_interval(found, metric.digits), strong)


def list_scores(axes: Axes, marks: Sequence[Mark], metric: Metric, title: str) -> None:
    is_far = far_behind([mark.values for mark in marks], metric)
    _list(axes, marks, title, lambda mark: -metric.sign * is_far(mark.values))


def list_differences(axes: Axes, marks: Sequence[Mark], title: str) -> None:
    """Scale the axis to the strong marks, or else to all but the farthest few."""
    drawn = [mark for mark in marks if mark.values]
    near = [mark for mark in drawn if mark.strong] or _most(sorted(drawn, key=_reach))
    limit = _FAR * max(map(_reach, near), default=0) or math.inf
    _list(axes, marks, title, lambda mark: (min(mark.values) > limit) - (max(mark.values) < -limit))
    axes.axvline(0, **GUIDE)


def _list(axes: Axes, marks: Sequence[Mark], title: str, beyond: Callable[[Mark], int]) -> None:
    """`beyond` gives the side, −1 or +1, of a mark that lies off the scale."""
    for y, mark in enumerate(marks):
        style = variant_look(mark.variant)
        if mark.heading:
            at_the_left: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center", "in_layout": False}
            at_the_left["bbox"] = {"color": "white", "pad": 0}  # covers the grid
            axes.text(0.01, y + 0.1, mark.heading, fontsize=7, style="italic", **at_the_left)
        if not mark.values:
            continue
        if side := beyond(mark):
            x, align, text = (0.01, "left", f"← {mark.text}") if side < 0 else (0.99, "right", f"{mark.text} →")
            axes.text(x, y, text, transform=axes.get_yaxis_transform(), ha=align, va="center", fontsize=7)
            continue
        if mark.bar:
            axes.plot(mark.bar, [y, y], color=style["color"], linewidth=2 if mark.strong else 1, marker="|")
        axes.plot(fmean(mark.values), y, markerfacecolor="white" if mark.hollow else style["color"], **style)
        axes.plot(mark.values, [y + 0.27] * len(mark.values), ".", color=style["color"], alpha=0.5, markersize=4)
    axes.set_yticks(range(len(marks)), [mark.label for mark in marks], fontsize=7)
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(len(marks) - 0.4, -0.6), xlabel=title)
    axes.grid(False, axis="y")


def _reach(mark: Mark) -> float:
    return max(map(abs, (*mark.values, *(mark.bar or ()))))


def _most(ordered: Sequence[T]) -> Sequence[T]:
    """Drop the last quarter, and at least one. Only that many can be outliers."""
    return ordered[: -max(1, len(ordered) // 4)]


def far_behind(rows: Sequence[Collection[float]], metric: Metric) -> Callable[[Collection[float]], bool]:
    """Tells whether a row is so much worse than most that it would flatten them."""
    better = _most(sorted(filter(None, rows), key=lambda row: -metric.sign * fmean(row)))
    values = [metric.sign * value for row in better for value in row]
    floor = min(values) - max(_FAR * (max(values) - min(values)), metric.far) if len(better) > 1 else -math.inf
    return lambda row: metric.sign * metric.best(row) < floor


def write_beside(axes: Axes, marks: Sequence[Mark]) -> None:
    """Write each mark's figures to the right of the panel."""
    figures = axes.secondary_yaxis("right")
    figures.set_ticks(range(len(marks)), [mark.text for mark in marks], fontsize=7)
    figures.tick_params(length=0)
    figures.spines["right"].set_visible(False)
