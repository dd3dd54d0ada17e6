"""What a reader must know beside a study's figures: its protocol, its gaps and what it mixes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from oqc.records.labels import label_of
from oqc.records.metric import Metric
from oqc.report.formats import seed_list
from oqc.report.protocol import as_overrides, as_used, differing, protocol_of
from oqc.report.views import GAPS, TO_DO, RowView, StudyView, changed_code

T = TypeVar("T")

# Runs that differ in one of these columns are flagged. Only records of format 1 have `code_fingerprint`.
_CONDITIONS = {"code": "code_fingerprint", "data": "data.fingerprint", "precision": "precision", "hardware": "machine"}

LEAK_NOTE = "Leaked: that many of the evaluated examples are also in the training set, which flatters the result."


def coverage(metric: Metric, split: str, corrected: bool = False) -> str:
    """For a caption: what the intervals of differences cover, and what they leave out."""
    return (
        f"The intervals cover the variation between seeds. They leave out the choice of the {split} {metric.examples}, "
        "chance in tuning, and how the result depends on the model's size and the recipe."
    ) + " Those at 95% are not corrected for the number of comparisons." * (not corrected)


def init_notes(inits: Mapping[str, str | None]) -> list[str]:
    """Say which initialization each layer had. `inits` has `ffn.init` by label."""

    def described(init: str | None) -> str:
        return f"oqc's ({init})" if init in ("fan_in", "stock") else "the layer's own" + f" ({init})" * bool(init)

    groups = _by_value((label, described(init)) for label, init in inits.items())
    if not groups:
        return []
    *fewer, most = sorted(groups, key=lambda init: len(groups[init]))
    named = [f"{init} for {', '.join(groups[init])}" for init in fewer]
    rest = ", ".join(groups[most]) if len(groups[most]) < 3 else "the others" if fewer else "all"
    return [f"Initialization: {'; '.join([*named, f'{most} for {rest}'])}."]


def mixed(row: RowView) -> dict[str, dict[str, list[int]]]:
    """Find the conditions in which the seeds of a row differ, as condition -> value -> seeds."""
    found = {name: _by_value(row.column(column).items()) for name, column in _CONDITIONS.items()}
    return {name: groups for name, groups in found.items() if len(groups) > 1}


def mixed_across(rows: Sequence[RowView]) -> dict[str, dict[str, list[str]]]:
    """Find the conditions that differ between rows but not within them, as condition -> value -> names of rows.

    The code is left out, because its fingerprint covers the shapes of the parameters, which differ by design.
    """
    found = {}
    for name, column in _CONDITIONS.items():
        whole = ((row, row.first(column)) for row in rows if len(set(row.column(column).values())) == 1)
        found[name] = {value: _names(group) for value, group in _by_value(whole).items()}
    return {name: groups for name, groups in found.items() if name != "code" and len(groups) > 1}


def protocol_notes(view: StudyView) -> Iterator[str]:
    yield f"{view.scope.capitalize() or 'Protocol'}: {view.protocol}."
    if view.split == "holdout":
        yield "These figures are from a validation split of the training set, not from the test set."
    if view.partial:
        yield "Partial data: a copy with other counts than the official dataset."
    if any(row.leaked for row in view.rows):
        yield LEAK_NOTE

    used = {row: protocol_of(as_used(row.identity, row.first("data.train"))) for row in view.rows}
    keys = [key for key in differing(list(used.values())) if key not in view.searched]
    remarks = ((row, as_overrides(own, (key for key in keys if key in own))) for row, own in used.items())
    yield from _by_row((row, remark) for row, remark in remarks if f" {remark} " not in f"{row.name} ")


def gap_notes(view: StudyView) -> Iterator[str]:
    idle = [row for row in view.rows if row.runs.empty]
    names = [f"{row.label} ({seed_list(row.planned)})" for row in idle if not row.trial_of]
    if not_run := ", ".join(names + _names([row for row in idle if row.trial_of])):
        yield f"Not run: {not_run}."
    yield from _by_row((row, "; ".join(_remarks(row))) for row in view.rows if len(row.runs))
    yield from mismatch_notes(view.rows)
    yield from to_do_notes(view)


def mismatch_notes(rows: Sequence[RowView]) -> Iterator[str]:
    """Describe how the rows differ in data, hardware, precision or code."""
    for name, groups in mixed_across(rows).items():
        sides = " against ".join(f"{', '.join(names)} ({value})" for value, names in groups.items())
        yield f"The rows differ in {name}: {sides}."
    if changed := changed_code(rows):
        yield f"The code changed between rows ({', '.join(changed)}). Rows that ran different code are not compared."


def to_do_notes(view: StudyView) -> Iterator[str]:
    changed = changed_code(view.rows)
    undecided = {row.trial_of for row in view.study.rows} - {None, *(row.name for row in view.study.rows)}
    if view.command and (changed or undecided or any(row.seeds(*TO_DO) for row in view.rows)):
        yield f"To complete the study: {view.command}"
    elif changed or any(row.seeds("stale") for row in view.rows):
        yield "To retrain what is stale, repeat the `oqc train` commands of these rows."


def _remarks(row: RowView) -> Iterator[str]:
    for state in GAPS:
        if seeds := row.seeds(state):
            changed = sorted({part for seed in seeds if state == "stale" for part in row.runs["changed"][seed]})
            yield f"{seed_list(seeds)} {state}" + f" (changed since: {', '.join(changed)})" * bool(changed)
    if row.planned and (extra := set(row.runs.index) - set(row.planned)):
        yield f"{seed_list(extra)} beyond the plan"
    for seed, place, copies in zip(row.runs.index, row.runs["place"], row.runs["copies"], strict=True):
        if copies:
            yield f"duplicate seed {seed} ({place} counts, {', '.join(copies)} left out)"
    for name, groups in mixed(row).items():
        sides = " against ".join(f"{seed_list(seeds)}: {value}" for value, seeds in groups.items())
        yield f"the seeds differ in {name} ({sides})"


def _names(rows: Sequence[RowView]) -> list[str]:
    """A search has too many trials to list, so several of one row are counted."""
    trials = Counter(row.trial_of for row in rows if row.trial_of)
    names = (
        f"{n} trials of {label_of(str(row.trial_of), row.variant, row.first('label'))}"
        if (n := trials[row.trial_of or ""]) > 1
        else row.label
        for row in rows
    )
    return list(dict.fromkeys(names))


def _by_value(pairs: Iterable[tuple[T, str]]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for owner, value in pairs:
        groups[value].append(owner)
    return groups


def _by_row(remarks: Iterable[tuple[RowView, str]]) -> Iterator[str]:
    """Rows with the same remark share a note."""
    return (f"{', '.join(_names(rows))}: {remark}." for remark, rows in _by_value(remarks).items() if remark)
