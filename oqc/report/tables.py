"""A study's tables: the metric and the cost, the contrasts, the analyses, and its lines in `summary.csv`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any, Generic, TypeVar

import pandas as pd

from oqc.config.ffn import TARGET
from oqc.files import csv_safe
from oqc.records.metric import Metric
from oqc.records.migrate import OLD_ORDER
from oqc.records.search import as_point
from oqc.report.costs import COST_COLUMNS
from oqc.report.footnotes import coverage, gap_notes, init_notes, mixed, protocol_notes
from oqc.report.formats import capitalized, fixed, mean_and_std, scaled, signed, with_interval, with_leaks
from oqc.report.groups import in_groups
from oqc.report.markup import Strong, Table
from oqc.report.stats import BySeed, sample_std
from oqc.report.tuning import tuning_notes, tunings, untuned_notes
from oqc.report.views import GAPS, LEARNING_RATE, Difference, RowView, StudyView

R = TypeVar("R")

INTERVAL_NOTE = (
    "Intervals are Welch's, at 95% each. A higher level, where one is named, corrects for the number of comparisons "
    "that the study planned in advance."
)


@dataclass(frozen=True)
class Column(Generic[R]):
    header: str
    cell: Callable[[R], str]
    notes: Sequence[str] = ()
    usual: bool = True  # else shown only when asked for


def chosen_table(
    title: str,
    first: Column[R],
    columns: Mapping[str, Column[R]],
    chosen: Sequence[str],
    parts: Mapping[str, Sequence[R]],
) -> Table:
    """Build a table of the `chosen` columns, or else the usual ones. Empty columns are dropped, with their notes.

    `parts` has the rows by the heading above them, which may be empty.
    """
    rows, starts = [row for part in parts.values() for row in part], accumulate(map(len, parts.values()), initial=0)
    wanted: Sequence[str] = chosen or [name for name, column in columns.items() if column.usual]
    shown = [first] + [columns[name] for name in wanted if name in columns and any(map(columns[name].cell, rows))]
    cells = [[column.cell(row) for column in shown] for row in rows]
    notes = list(dict.fromkeys(note for each in shown for note in each.notes))
    headings = {start: capitalized(heading) for start, heading in zip(starts, parts, strict=False) if heading}
    return Table(title, [column.header for column in shown], cells, notes, headings=headings)


def best_mean(rows: Iterable[BySeed], metric: Metric) -> float | None:
    """None unless there are several."""
    means = [fmean(row.values()) for row in rows if row]
    return metric.best(means) if len(means) > 1 else None


def score_cell(values: BySeed, best: float | None, metric: Metric, leaked: int) -> str:
    """Mean ± standard deviation, in bold if it rounds to the `best` mean."""
    is_best = values and fixed(fmean(values.values()), metric.digits) == fixed(best, metric.digits)
    return (Strong if is_best else str)(with_leaks(mean_and_std(values, metric.digits), leaked))


def results_table(view: StudyView, **more: Column[RowView]) -> Table:
    if not view.started:
        shared = ", ".join(row.label for row in view.rows if len(row.runs))
        notes = [*protocol_notes(view), *[f"Another study has runs of {shared}."] * bool(shared)]
        return Table(f"{view.title}: not run", [], [], [*notes, f"To run it: {view.command}"])

    metric, searches = view.metric, {each.name: each for each in tunings(view)}
    # Trials to come are many, and get one note.
    groups = in_groups([row for row in view.rows if len(row.runs) or not row.trial_of])
    keys = common_keys(settings := [row.setting for row in view.rows])

    def scores(key: str) -> Callable[[RowView], str]:
        best: dict[RowView, float | None] = {}
        for group in groups.values():
            # The seeds that survive a divergence are no fair sample, and the best score does not choose among trials.
            whole = [row for row in group if not row.seeds("diverged") and not row.trial_of]
            best |= dict.fromkeys(whole, best_mean((row.measure(key) for row in whole), metric))
        return lambda row: score_cell(row.measure(key), best.get(row), metric, row.leaked)

    def tuned(row: RowView) -> str:
        at_edge = row.name in searches and bool(searches[row.name].edge)
        return tuned_cell(None if row.trial_of else row.setting, keys, at_edge)

    columns: dict[str, Column[RowView]] = {
        **{key: Column(metric.header(key), scores(key), usual=key == metric.name) for key in metric.labels},
        "loss": Column("Validation loss", lambda row: mean_and_std(row.measure("loss"), 3) * bool(row.trial_of)),
        "n": Column("n", seed_count),
        "delta": Column(
            f"Δ to {view.baseline.label if view.baseline else ''} [95%]",
            lambda row: difference_cell(view.to_baseline(row)),
            [INTERVAL_NOTE, *untuned_notes(view.differences)],
        ),
        "tuned": Column(capitalized(tuned_header(settings)), tuned),
        "trials": Column("Trials", lambda row: str(len(searches[row.name].scores)) if row.name in searches else ""),
        "params": Column("Parameters", lambda row: scaled(row.first("params"))),
        "trainable": Column("Trainable", lambda r: scaled(r.first("trainable_params")), usual=view.has_frozen_weights),
        "hidden": Column("Hidden", lambda row: fixed(row.first("hidden"), 0)),
        "macs": Column("Multiply-adds", lambda row: scaled(row.first("macs"))),
    }
    if costs := view.costs:
        for name, header in COST_COLUMNS.items():
            columns[name] = Column(header, partial(lambda name, row: costs.cell(name, row.hash), name), [costs.note])
    title = f"{view.title}: {view.split_name} {metric.noun}" + "".join(f", {flaw}" for flaw in view.flaws)
    method = "Last epoch, mean ± sample standard deviation over the seeds."
    notes = [*protocol_notes(view), method, *tuning_notes(view)]
    inits = {row.label: row.init for row in view.rows if "ffn.name" in row.identity and not row.trial_of}
    if any("ffn.name" in row.identity and row.identity.get("ffn._target_") != TARGET for row in view.rows):
        notes += init_notes(inits)
    table = chosen_table(title, Column("Configuration", label, notes), columns | more, view.columns, groups)
    caption = view.study.description and f"{view.study.description} {view.split_name.capitalize()} {metric.noun}."
    if any(map(columns["delta"].cell, view.rows)) and columns["delta"].header in table.header:
        caption = f"{caption or f'{title}.'} {coverage(metric, view.split_name)}"
    return replace(table, notes=[*table.notes, *gap_notes(view)], caption=caption)


def common_keys(settings: Iterable[str | None]) -> list[str]:
    """The keys that every search has. They stand in the header, and any others in their cells."""
    points = [as_point(setting) for setting in settings if setting]
    return [key for key in points[0] if all(key in point for point in points)] if points else []


def tuned_header(settings: Sequence[str | None]) -> str:
    keys = common_keys(settings)
    has_more = any(len(as_point(setting)) > len(keys) for setting in settings if setting)
    return ", ".join([*("Learning rate" if key == LEARNING_RATE else key for key in keys), *["tuned keys"] * has_more])


def tuned_cell(setting: str | None, keys: Sequence[str], at_edge: bool) -> str:
    if not setting:
        return ""
    point = as_point(setting)
    others = (f"{key.lstrip('+').removeprefix('ffn.')}={value}" for key, value in point.items() if key not in keys)
    return ", ".join([*(str(point[key]) for key in keys), *others]) + " (edge)" * at_edge


def difference_cell(found: Difference) -> str:
    """Readers take an interval as a verdict, so it is left out where no verdict is justified."""
    if found.obstacle:
        return f"not compared: {found.obstacle}"
    if found.contrast and found.untuned:
        return f"{signed(found.contrast.mean, found.a.metric.digits)}, no verdict"
    return with_interval(found.contrast, found.a.metric.digits)


def label(row: RowView) -> str:
    flags = [OLD_ORDER] * (row.has_old_order and "gccm_order" not in row.name)
    flags += ["partial data"] * row.partial + [f"seeds differ in {' and '.join(mixed(row))}"] * bool(mixed(row))
    return f"{row.label} ({', '.join(flags)})" if flags else row.label


def seed_count(row: RowView) -> str:
    done, wanted = len(row.by_seed), len(row.seeds("finished", *GAPS))
    lost = [
        f"{len(seeds)} {state}" for state in ("diverged", "stale", "failed", "damaged") if (seeds := row.seeds(state))
    ]
    return str(done) if done == wanted else ", ".join([f"{done} of {wanted}", *lost])


def contrast_tables(view: StudyView) -> Iterator[Table]:
    kinds = {
        "primary": "These were named before the runs. Their intervals are Welch's, and hold together at 95%.",
        "exploratory": "The study's file listed these only after their runs. Their intervals are Welch's, at 95% each.",
    }
    for kind, note in kinds.items():
        found = [each for each in view.contrasts if each.primary == (kind == "primary")]
        if view.started and any(map(difference_cell, found)):
            header = [f"{kind.capitalize()} contrast", f"Δ {view.metric.label}", "Seeds"]
            rows = [
                [each.label, difference_cell(each), f"{len(each.a.by_seed)} and {len(each.b.by_seed)}"]
                for each in found
            ]
            title = f"{view.title}: {kind} contrasts{_caveats(view)}"
            caption = f"{title}. {coverage(view.metric, view.split_name, corrected=kind == 'primary')}"
            yield Table(title, header, rows, [note], 3, caption, kind)


def _mean(row: RowView, analysis: str) -> str:
    if not (values := row.measure(f"analyses.{analysis}")):
        return ""
    mean = fmean(values.values())
    return f"{mean:.1e}" if analysis == "overlap.after" and mean < 1e-3 else fixed(mean, 3)


def _against_chance(row: RowView, analysis: str) -> str:
    overlap, chance = _mean(row, analysis), _mean(row, f"{analysis}_chance")
    return f"{overlap} ({chance})" if overlap and chance else overlap


_ANALYSES: dict[str, Callable[[RowView], str]] = {
    "Effective rank": lambda row: mean_and_std(row.measure("analyses.effective_rank"), 1),
    "Participation ratio": lambda row: mean_and_std(row.measure("analyses.participation_ratio"), 1),
    "Separation": lambda row: mean_and_std(row.measure("analyses.separation"), 3),
    "Overlap before": lambda row: _mean(row, "overlap.before"),
    "Overlap after": lambda row: _mean(row, "overlap.after"),
    "Delivered, hidden": lambda row: _against_chance(row, "delivered_overlap.hidden"),
    "Delivered, output": lambda row: _against_chance(row, "delivered_overlap.output"),
    "Gate mean": lambda row: _mean(row, "gate.mean"),
    "Redundancy R²": lambda row: _mean(row, "redundancy"),
    "Change at g = 0": lambda row: mean_and_std(
        {seed: value - row.by_seed[seed] for seed, value in row.measure("analyses.knockout.all").items()},
        row.metric.digits,
    ),
}


def analysis_tables(view: StudyView) -> Iterator[Table]:
    """Yield the table of analyses, unless nothing was measured."""
    if view.started and (rows := [row for row in view.rows if any(cell(row) for cell in _ANALYSES.values())]):
        notes = [
            "Each value is a mean over layers and seeds. Overlaps are absolute cosines, with chance in parentheses. "
            "A change at g = 0 comes from switching off a trained complement, and is not its gain over a baseline."
        ]
        for row in view.rows:
            errors = [name for name in row.runs.columns if name.startswith("analyses.errors.") and row.column(name)]
            if failed := sorted(name.removeprefix("analyses.errors.") for name in errors):
                notes.append(f"{row.label}: not measured on every seed: {', '.join(failed)}.")
        cells = [[label(row), *(cell(row) for cell in _ANALYSES.values())] for row in rows]
        title = f"{view.title}: analyses{_caveats(view)}"
        yield Table(title, ["Configuration", *_ANALYSES], cells, notes, kind="analyses").trimmed()


def _caveats(view: StudyView) -> str:
    return ", validation split" * (view.split == "holdout") + "".join(f", {flaw}" for flaw in view.flaws)


def summary_lines(view: StudyView) -> Iterator[dict[str, Any]]:
    metric = view.metric
    for row in view.rows:
        figures = {key: list(row.measure(key).values()) for key in metric.labels}
        means = {f"{key}_mean": fmean(values) if values else None for key, values in figures.items()}
        difference = (found := view.to_baseline(row)).contrast
        low, high = (difference and difference.interval) or (None, None)
        yield {
            "study": view.key,
            "row": row.name,
            **{name: getattr(row, name) for name in ("dataset", "variant", "split", "partial")},
            "paper_protocol": view.at_paper_size,
            "n": len(row.by_seed),
            f"{metric.name}_mean": means.pop(f"{metric.name}_mean"),
            f"{metric.name}_std": sample_std(figures[metric.name]),
            "leaked": row.first("data.leaked"),
            **means,
            "baseline": view.baseline and view.baseline.name,
            "n_paired": len(row.by_seed.keys() & found.b.by_seed.keys()) if difference else None,
            "delta_mean": difference.mean if difference else None,
            "delta_low": low,
            "delta_high": high,
            "delta_level": difference.level if difference and difference.interval else None,
            "delta_untuned": found.untuned if difference else None,
            **{name: row.first(name) for name in ("params", "trainable_params", "hidden", "macs")},
            "label": row.label,
            "mixes_tokens": row.mixes_tokens,
            "seeds": list(row.by_seed),
            **{f"{state}_seeds": row.seeds(state) for state in GAPS},
            "duplicate_seeds": [seed for seed, copies in row.runs["copies"].items() if copies],
            "mixed": list(mixed(row)),
            "gccm_order": row.identity.get("ffn.gccm_order"),
            "hash": row.hash,
        }


def as_csv(lines: Sequence[dict[str, Any]]) -> str:
    fields = [{name: _field(value) for name, value in line.items()} for line in lines]
    table = pd.DataFrame(fields, columns=None if fields else ["study", "row", "hash"], dtype=object)
    return table.to_csv(index=False, lineterminator="\n")


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return f"{round(value, 9):z.6f}".rstrip("0").rstrip(".")
    if isinstance(value, list):
        return " ".join(map(str, value))
    return csv_safe(value)
