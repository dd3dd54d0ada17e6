"""The drawing itself. Each function fills the figure that it is given."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.leaderboard import Entry
from oqc.records.metric import Metric
from oqc.records.search import as_point, best, line
from oqc.report.comparison import Comparison, flagged_label
from oqc.report.figures.marks import (
    Mark,
    difference_mark,
    far_behind,
    list_differences,
    list_scores,
    score_mark,
    with_headings,
    wrapped,
    write_beside,
)
from oqc.report.figures.style import GUIDE, legend, look, variant_look
from oqc.report.formats import capitalized, level, mean_and_std, scaled, signed
from oqc.report.groups import ScalingPoint, in_groups
from oqc.report.stats import BySeed, is_number, sample_std
from oqc.report.tuning import Tuning
from oqc.report.views import SPLIT_NAMES, Difference, RowView

log = logging.getLogger(__name__)

Curve = dict[int, list[float]]  # for each epoch or layer, the values of the seeds

_ZERO = 1e-10  # where a logarithmic axis shows an overlap of exactly zero


def scores(figure: Figure, *panels: Sequence[RowView]) -> None:
    """A panel for each list of rows, side by side."""

    def mark_of(row: RowView) -> Mark:
        label = row.label + " (diverged)" * bool(row.seeds("diverged"))  # the other seeds are no fair sample
        return score_mark(label, row.variant, row.by_seed, row.metric)

    lists = [with_headings(in_groups(rows), mark_of) for rows in panels]
    figure.set_figheight(0.9 + 0.25 * max(map(len, lists)))
    side_by_side = figure.subplots(1, len(panels), squeeze=False, gridspec_kw={"wspace": 0.08})[0]
    for axes, rows, marks in zip(side_by_side, panels, lists, strict=True):
        list_scores(axes, [replace(mark, text="off the scale") for mark in marks], rows[0].metric, _axis_label(rows))
        write_beside(axes, marks)


def differences(figure: Figure, found: Sequence[Difference]) -> None:
    metric = found[0].a.metric

    def mark_of(each: Difference) -> Mark:
        assert each.contrast
        mark = difference_mark(each.label, each.a.variant, each.a.by_seed, each.contrast, metric, each.primary)
        if each.untuned:
            kind, mark = "untuned, no verdict", replace(mark, bar=None, text=signed(each.contrast.mean, metric.digits))
        else:
            kind = ("primary" if each.primary else "exploratory") + f", {level(each.contrast)}" * bool(mark.bar)
        return replace(mark, label=f"{wrapped(each.label)}\n{kind}")

    marks = with_headings(in_groups(found), mark_of)
    figure.set_figheight(0.9 + 0.15 * max(len(mark.label.splitlines()) for mark in marks) * len(marks))
    list_differences(figure.subplots(), marks, _with_unit(f"Difference in {metric.label}", metric.difference_unit))


def comparison(figure: Figure, parts: Mapping[str, Sequence[tuple[Comparison, Entry]]], metric: Metric) -> None:
    def score(line: tuple[Comparison, Entry]) -> Mark:
        found, entry = line
        return score_mark(flagged_label(entry), entry.variant, entry.finished, metric, entry is found.subject)

    def lead(line: tuple[Comparison, Entry]) -> Mark:
        found, entry = line
        return difference_mark(entry.label, entry.variant, found.subject.finished, found.lead_over(entry), metric)

    tops, name = with_headings(parts, score), next(iter(parts.values()))[0][0].short_name
    figure.set_figheight(0.6 + 0.26 * len(tops))
    left, right = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    # The right side shares the labels, and its headings would repeat those of the left.
    leads = [replace(mark, heading="") for mark in with_headings(parts, lead)]
    list_differences(right, leads, _with_unit(f"{name} − layer", metric.difference_unit))
    list_scores(left, tops, metric, _with_unit(f"Test {metric.label}", metric.unit))
    for place in (place for place, mark in enumerate(tops) if mark.strong):
        left.get_yticklabels()[place].set_fontweight("bold")
        for axes in (left, right):
            axes.axhspan(place - 0.45, place + 0.5, color="#F0F0F0", zorder=0)


def _on_scale(axes: Axes, rows: Sequence[RowView]) -> list[RowView]:
    """Return the rows that fit the scale. The others get only a line in the legend."""
    metric = rows[0].metric
    is_far = far_behind([row.by_seed.values() for row in rows], metric)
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
        axes.plot([], [], label=capitalized(name), linestyle=lines[name], **GUIDE)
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
