"""The drawing itself. Each function fills the figure that it is given."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.leaderboard import Entry
from oqc.records.metric import Metric
from oqc.records.search import as_point, best, line
from oqc.report.comparison import Comparison
from oqc.report.figures.style import legend, look, variant_look
from oqc.report.formats import capitalized, level, mean_and_std, scaled, signed, with_interval
from oqc.report.groups import ScalingPoint, in_groups
from oqc.report.stats import BySeed, Contrast, is_number, sample_std
from oqc.report.tuning import Tuning
from oqc.report.views import SPLIT_NAMES, Difference, RowView

log = logging.getLogger(__name__)

T = TypeVar("T")
Curve = dict[int, list[float]]  # for each epoch or layer, the values of the seeds

_FAR = 5  # a value this many times the others' range away is left off the axis, as it would flatten them
_ZERO = 1e-10  # where a logarithmic axis shows an overlap of exactly zero
_GUIDE: dict[str, Any] = {"color": "#666666", "linewidth": 0.8}


@dataclass(frozen=True)
class Mark:
    """One line of a figure that lists its rows: the seeds' values, with a bar around their mean."""

    label: str
    variant: str
    values: Sequence[float]
    bar: tuple[float, float] | None
    text: str  # stands in for it where it lies off the scale
    strong: bool = False
    heading: str = ""  # a line that only introduces those below it


def scores(figure: Figure, rows: Sequence[RowView]) -> None:
    metric = rows[0].metric
    marks = _with_headings(in_groups(rows), lambda row: _score(row.label, row.variant, row.by_seed, metric))
    figure.set_figheight(0.9 + 0.25 * len(marks))
    _scores(axes := figure.subplots(), [replace(m, text="off the scale") for m in marks], metric, _axis_label(rows))
    figures = axes.secondary_yaxis("right")
    figures.set_ticks(range(len(marks)), [mark.text for mark in marks], fontsize=7)
    figures.tick_params(length=0)
    figures.spines["right"].set_visible(False)


def differences(figure: Figure, found: Sequence[Difference]) -> None:
    metric = found[0].a.metric

    def mark_of(each: Difference) -> Mark:
        assert each.contrast
        mark = _difference(each.label, each.a.variant, each.a.by_seed, each.contrast, metric, each.primary)
        if each.untuned:
            kind, mark = "untuned, no verdict", replace(mark, bar=None, text=signed(each.contrast.mean, metric.digits))
        else:
            kind = ("primary" if each.primary else "exploratory") + f", {level(each.contrast)}" * bool(mark.bar)
        return replace(mark, label=f"{each.label}\n{kind}")

    marks = _with_headings(in_groups(found), mark_of)
    figure.set_figheight(0.9 + 0.3 * len(marks))
    _differences(figure.subplots(), marks, _with_unit(f"Difference in {metric.label}", metric.difference_unit))


def comparison(figure: Figure, parts: Mapping[str, Sequence[tuple[Comparison, Entry]]], metric: Metric) -> None:
    def score(line: tuple[Comparison, Entry]) -> Mark:
        found, entry = line
        return _score(entry.label, entry.variant, entry.finished, metric, entry is found.subject)

    def lead(line: tuple[Comparison, Entry]) -> Mark:
        found, entry = line
        return _difference(entry.label, entry.variant, found.subject.finished, found.lead_over(entry), metric)

    tops, subject = _with_headings(parts, score), next(iter(parts.values()))[0][0].subject
    figure.set_figheight(0.6 + 0.26 * len(tops))
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    # The right side shares the labels, and its headings would repeat those of the left.
    leads = [replace(mark, heading="") for mark in _with_headings(parts, lead)]
    _differences(right, leads, _with_unit(f"{subject.label} − layer", metric.difference_unit))
    _scores(left, tops, metric, _with_unit(f"Test {metric.label}", metric.unit))
    for place in (place for place, mark in enumerate(tops) if mark.strong):
        left.get_yticklabels()[place].set_fontweight("bold")
        for axes in (left, right):
            axes.axhspan(place - 0.45, place + 0.5, color="#F0F0F0", zorder=0)


def _with_headings(parts: Mapping[str, Sequence[T]], mark_of: Callable[[T], Mark]) -> list[Mark]:
    marks = []
    for heading, rows in parts.items():
        marks += [Mark("", "", [], None, "", heading=capitalized(heading))] * bool(heading) + list(map(mark_of, rows))
    return marks


def _score(label: str, variant: str, by_seed: BySeed, metric: Metric, strong: bool = False) -> Mark:
    values = list(by_seed.values())
    bar = (fmean(values) - std, fmean(values) + std) if (std := sample_std(values)) else None
    return Mark(label, variant, values, bar, mean_and_std(by_seed, metric.digits), strong)


def _difference(
    label: str, variant: str, first: BySeed, found: Contrast | None, metric: Metric, strong: bool = False
) -> Mark:
    """The dots of a difference are the seeds of the first row, minus the mean of the second."""
    if found is None:
        return Mark(label, variant, [], None, "")
    values = [value - fmean(first.values()) + found.mean for value in first.values()]
    return Mark(label, variant, values, found.interval, with_interval(found, metric.digits), strong)


def _scores(axes: Axes, marks: Sequence[Mark], metric: Metric, title: str) -> None:
    is_far = _far_behind([mark.values for mark in marks], metric)
    _list(axes, marks, title, lambda mark: -metric.sign * is_far(mark.values))


def _differences(axes: Axes, marks: Sequence[Mark], title: str) -> None:
    """Scale the axis to the strong marks, or else to all but the farthest few."""
    drawn = [mark for mark in marks if mark.values]
    near = [mark for mark in drawn if mark.strong] or _most(sorted(drawn, key=_reach))
    limit = _FAR * max(map(_reach, near), default=0) or math.inf
    _list(axes, marks, title, lambda mark: (min(mark.values) > limit) - (max(mark.values) < -limit))
    axes.axvline(0, **_GUIDE)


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
        axes.plot(fmean(mark.values), y, **style)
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


def _far_behind(rows: Sequence[Collection[float]], metric: Metric) -> Callable[[Collection[float]], bool]:
    """Tells whether a row is so much worse than most that it would flatten them."""
    better = _most(sorted(filter(None, rows), key=lambda row: -metric.sign * fmean(row)))
    values = [metric.sign * value for row in better for value in row]
    floor = min(values) - max(_FAR * (max(values) - min(values)), metric.far) if len(better) > 1 else -math.inf
    return lambda row: metric.sign * metric.best(row) < floor


def _on_scale(axes: Axes, rows: Sequence[RowView]) -> list[RowView]:
    """Return the rows that fit the scale. The others get only a line in the legend."""
    metric = rows[0].metric
    is_far = _far_behind([row.by_seed.values() for row in rows], metric)
    far = [row for row in rows if is_far(row.by_seed.values())]
    for row in far:
        axes.plot(
            [], [], " ", label=f"{row.label}: {mean_and_std(row.by_seed, metric.digits)}{metric.unit}, off the scale"
        )
    return [row for row in rows if row not in far]


def curves(figure: Figure, rows: Sequence[RowView]) -> None:
    evaluated, loss = figure.subplots(1, 2)
    for row in rows:
        found = _history(row)
        _band(evaluated, found[row.metric.name], row.label, look(row, rows))
        _band(loss, found["train_loss"], row.label, look(row, rows))
    evaluated.set(xlabel="Epoch", ylabel=_axis_label(rows))
    loss.set(xlabel="Epoch", ylabel="Training loss")
    legend(figure, [evaluated, loss])


def tuning(figure: Figure, found: Sequence[Tuning]) -> None:
    """A panel for each tuned key, with the other keys at the row's best."""
    keys = list(dict.fromkeys(key for each in found for key in as_point(best(each.scores))))
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    firsts = [next(iter(each.trials.values())) for each in found]
    for axes, key in zip(panels, keys, strict=True):
        searched = [
            (each, first) for each, first in zip(found, firsts, strict=True) if key in as_point(best(each.scores))
        ]
        tried = list(dict.fromkeys(as_point(setting)[key] for each, _ in searched for setting in each.scores))
        numbers = sorted(value for value in tried if not isinstance(value, str))
        tried = list(numbers) if len(numbers) == len(tried) else tried
        for each, first in searched:
            losses = each.scored_by("loss")
            chosen = as_point(best(each.scores))
            curve = sorted((tried.index(value), loss) for value, loss in line(losses, key, chosen).items())
            style = look(first, firsts)
            axes.plot(*zip(*curve, strict=True), label=each.label, **style)
            ring = tried.index(chosen[key]), losses[best(each.scores)]
            axes.plot(*ring, "o", color=style["color"], markerfacecolor="none", markersize=10)
        axes.set_xticks(range(len(tried)), map(str, tried), rotation=45 * (len(tried) * len(keys) > 10))
        axes.set_xlabel(key)
    # A trial that failed to learn would flatten the minima, so its line leaves the panel.
    minima = [lowest for each in found if math.isfinite(lowest := min(each.scored_by("loss").values()))]
    if minima and panels[0].dataLim.y1 > (ceiling := 2 * max(minima)):
        panels[0].set_ylim(min(minima) - 0.06 * (ceiling - min(minima)), ceiling)
    panels[0].set_ylabel("Validation loss")
    legend(figure, panels)


def overlap(figure: Figure, rows: Sequence[RowView]) -> None:
    before, after = figure.subplots(1, 2)
    for row in rows:
        for axes, when in ((before, "before"), (after, "after")):
            curve = {x: [max(y, _ZERO) for y in ys] for x, ys in _by_layer(row, f"overlap.{when}").items()}
            _band(axes, curve, row.label, look(row, rows))
            axes.set(xlabel="Layer", title=f"{when.capitalize()} the projection")
    before.set(ylabel="Overlap (mean absolute cosine)", ylim=(0, 1.1 * max(before.dataLim.y1, _ZERO)))
    after.set(yscale="log", ylim=(min(after.dataLim.y0, 1e-7) / 5, 2), ylabel="Overlap, logarithmic")
    # Plain text, since mathtext is off.
    after.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:.0e}".replace("e-0", "e-") if y < 1 else "1"))
    after.yaxis.set_minor_formatter(NullFormatter())
    legend(figure, [before, after])


def gates(figure: Figure, rows: Sequence[RowView]) -> None:
    panels = figure.subplots(1, 3)
    titles = {
        "mean": "Mean of the gate",
        "std_tokens": "Spread across tokens",
        "std_images": "Spread across examples",
    }
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for row in rows:
            _band(axes, _by_layer(row, f"gate.{key}"), row.label, look(row, rows))
        axes.set(xlabel="Layer", title=title)
        if key != "mean" and axes.dataLim.y1 < 1e-6:  # constant gates: do not magnify rounding
            axes.set_ylim(-0.001, 0.02)
    legend(figure, panels)


def geometry(figure: Figure, rows: Sequence[RowView]) -> None:
    axes = figure.subplots()
    for row in _on_scale(axes, rows):
        rank, separation = row.measure("analyses.effective_rank"), row.measure("analyses.separation")
        _point(axes, rank, separation, row.label, look(row, rows))
    axes.set(xlabel="Effective rank of the features", ylabel="Class separation")
    legend(figure, [axes])


def ranks(figure: Figure, series: Mapping[str, Sequence[RowView]], baseline: RowView | None) -> None:
    axes = figure.subplots()
    firsts = [rows[0] for rows in series.values()]
    unranked = [baseline] if baseline and baseline.by_seed and "ffn.rank" not in baseline.identity else []
    near = _on_scale(axes, [*(row for rows in series.values() for row in rows), *unranked])
    for label, rows in series.items():
        curve = {row.identity["ffn.rank"]: list(row.by_seed.values()) for row in rows if row in near}
        _band(axes, curve, label, look(rows[0], firsts))
    for row in (row for row in unranked if row in near):
        values, colour = row.by_seed.values(), variant_look(row.variant)["color"]
        axes.axhline(fmean(values), color=colour, linestyle="--", label=row.label)
        axes.axhspan(min(values), max(values), color=colour, alpha=0.08, linewidth=0)
    axes.set_xticks(sorted({row.identity["ffn.rank"] for rows in series.values() for row in rows}))
    axes.set(xlabel="Rank", ylabel=_axis_label(firsts))
    legend(figure, [axes])


def scaling(figure: Figure, points: Sequence[ScalingPoint], metric: Metric) -> None:
    figure.set_figheight(3.2)
    axes, groups = figure.subplots(), in_groups(points)
    firsts = list({point.label: point for point in reversed(points)}.values())[::-1]
    lines = dict(zip(groups, ("-", "--", ":"), strict=False))
    for name, group in groups.items():
        for label in dict.fromkeys(point.label for point in group):
            own = sorted((point for point in group if point.label == label), key=lambda point: point.macs)
            first = next(point for point in firsts if point.label == label)
            style = variant_look(first.variant, [each for each in firsts if each.variant == first.variant].index(first))
            for point in own:
                _point(axes, {0: point.macs}, point.values, "", style)
            means = [fmean(point.values.values()) for point in own]
            axes.plot([point.macs for point in own], means, label=label, linestyle=lines[name], **style)
    for name in filter(None, groups):
        axes.plot([], [], label=capitalized(name), linestyle=lines[name], **_GUIDE)
    _count_axis(axes, "Multiply-adds (logarithmic)")
    sizes = sorted({point.macs for point in points if point.label == firsts[0].label})
    axes.set_xticks(sizes, list(map(scaled, sizes)))
    axes.set_ylabel(_with_unit(f"Test {metric.label}", metric.unit))
    legend(figure, [axes])


def trainable(figure: Figure, rows: Sequence[RowView]) -> None:
    axes = figure.subplots()
    rows = _on_scale(axes, rows)
    for variant in dict.fromkeys(row.variant for row in rows):
        own = sorted((row for row in rows if row.variant == variant), key=lambda r: r.first("trainable_params"))
        sizes = [row.first("trainable_params") for row in own]
        for row, size in zip(own, sizes, strict=True):
            _point(axes, {0: size}, row.by_seed, variant, variant_look(variant))
        axes.plot(sizes, [fmean(row.by_seed.values()) for row in own], color=variant_look(variant)["color"], zorder=1)
    _count_axis(axes, "Trainable parameters")
    axes.set_ylabel(_axis_label(rows))
    legend(figure, [axes])


def _count_axis(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(EngFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())


def _history(row: RowView) -> dict[str, Curve]:
    curves: dict[str, Curve] = {row.metric.name: defaultdict(list), "train_loss": defaultdict(list)}
    for seed in row.by_seed:
        try:
            lines = RunFolder(row.runs["folder"][seed]).read_metrics()
        except OQCError as error:
            log.warning("Left out of the learning curves: %s", error)
            continue
        for entry in lines:
            for key, curve in curves.items():
                if isinstance(entry, dict) and is_number(entry.get("epoch")) and is_number(entry.get(key)):
                    curve[entry["epoch"]].append(entry[key])
    return curves


def _by_layer(row: RowView, analysis: str) -> Curve:
    layers = zip(*row.layers(f"analyses.{analysis}").values(), strict=False)
    return {layer: list(values) for layer, values in enumerate(layers, 1)}


def _axis_label(rows: Sequence[RowView]) -> str:
    metric = rows[0].metric
    return _with_unit(f"{SPLIT_NAMES[rows[0].split].capitalize()} {metric.label}", metric.unit)


def _with_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def _band(axes: Axes, curve: Curve, label: str, style: dict[str, Any]) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    if xs := sorted(curve):
        axes.plot(xs, [fmean(curve[x]) for x in xs], label=label, markevery=max(1, len(xs) // 8), **style)
        low, high = ([pick(curve[x]) for x in xs] for pick in (min, max))
        axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def _point(axes: Axes, xs: BySeed, ys: BySeed, label: str, style: dict[str, Any]) -> None:
    """The mean over seeds, with bars of one standard deviation."""
    x, y = list(xs.values()), list(ys.values())
    bars: dict[str, Any] = {"xerr": sample_std(x), "yerr": sample_std(y), "ecolor": style["color"], "elinewidth": 0.8}
    axes.errorbar(fmean(x), fmean(y), fmt="none", capsize=0, **bars)
    dot: dict[str, Any] = {**style, "linestyle": "none", "markersize": 6}
    axes.plot(fmean(x), fmean(y), label=label, zorder=3, **dot)
