"""What a reader must know beside a study's figures: its protocol, its gaps and what it mixes."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from oqc.records.result import Result
from oqc.report.formats import seed_list
from oqc.report.protocol import differing, protocol_of, spell
from oqc.report.rows import Row
from oqc.report.speed import machine
from oqc.report.studies import Study

GAPS = ("diverged", "failed", "damaged", "unfinished", "missing")

_CONDITIONS: dict[str, Callable[[Result], str]] = {
    "code": lambda result: (result.code_fingerprint or "")[:10],
    "data": lambda result: result.data.fingerprint[:10],
    "precision": lambda result: result.precision,
    "hardware": lambda result: machine(result.hardware),
}


def mixed(results: Sequence[Result]) -> list[str]:
    """Which of code, data, precision and hardware are not the same in all `results`."""
    return [name for name, read in _CONDITIONS.items() if len(set(map(read, results))) > 1]


def mixed_across(rows: Sequence[Row]) -> dict[str, dict[str, list[str]]]:
    """What differs between rows that are each of one piece in it: condition -> value -> names of rows.

    Never the code: its fingerprint covers the shapes of the parameters, which differ by design.
    """
    differences = {}
    for name, read in _CONDITIONS.items():
        groups = defaultdict(list)
        for row in rows:
            if len(values := set(map(read, row.results))) == 1:
                groups[values.pop()].append(row.name)
        if name != "code" and len(groups) > 1:
            differences[name] = dict(groups)
    return differences


def protocol_notes(study: Study) -> Iterator[str]:
    results = [result for row in study.rows for result in row.results]
    split = study.rows[0].split
    counts = {(result.data.train, result.data.evaluated) for result in results}
    images = "; {:,} training and {:,} {} images".format(*counts.pop(), split) if len(counts) == 1 else ""
    yield f"{study.standing.capitalize()}: {study.protocol or 'see the rows'}{images}."
    if split == "holdout":
        yield "Accuracy is on a held-out part of the training set, not on the test set."
    if study.partial:
        yield "Partial data: a copy with other counts than the official dataset."
    yield from _search_notes(study)

    searched = {row.setting.partition("=")[0] for row in (study.plan.rows if study.plan else []) if row.setting}
    keys = [key for key in differing([protocol_of(row.identity) for row in study.rows]) if key not in searched]
    groups = defaultdict(list)
    for row in study.rows:
        groups[spell(row.identity, [key for key in keys if key in row.identity])].append(row.name)
    yield from (f"{', '.join(names)}: {settings}." for settings, names in groups.items() if settings)


def _search_notes(study: Study) -> Iterator[str]:
    planned = study.plan.rows if study.plan else []
    trials = Counter(row.trial_of for row in planned if row.trial_of)
    chosen = {row.name: row.setting for row in planned if not row.trial_of}
    if trials:
        picks = "; ".join(f"{name}: {chosen.get(name) or 'not chosen yet'}" for name in trials)
        yield f"Chosen on holdout, from {max(trials.values())} trials for each row. {picks}."


def gap_notes(study: Study) -> Iterator[str]:
    if idle := [row for row in study.rows if not row.runs]:
        yield f"Not run: {', '.join(f'{row.name} ({seed_list(row.planned)})' for row in idle)}."
    remarked = defaultdict(list)
    for row in study.rows:
        if row.runs and (remarks := "; ".join(_remarks(row))):
            remarked[remarks].append(row.name)
    yield from (f"{', '.join(names)}: {remarks}." for remarks, names in remarked.items())

    for name, groups in mixed_across(study.rows).items():
        sides = " against ".join(f"{', '.join(rows)} ({value})" for value, rows in groups.items())
        yield f"The rows differ in {name}: {sides}."
    if study.plan and any(row.seeds(state) for row in study.rows for state in ("failed", "unfinished", "missing")):
        yield f"To complete the study: {study.plan.command} {shlex.quote(f'output_dir={study.output_dir}')}"


def _remarks(row: Row) -> Iterator[str]:
    yield from (f"{seed_list(seeds)} {state}" for state in GAPS if (seeds := row.seeds(state)))
    if row.planned and (extra := set(row.runs) - set(row.planned)):
        yield f"{seed_list(extra)} beyond the plan"
    for seed, run in row.runs.items():
        if run.copies:
            yield f"duplicate seed {seed} ({run.place} counts, {', '.join(run.copies)} left out)"
    for name in mixed(row.results):
        groups = defaultdict(list)
        for result in row.results:
            groups[_CONDITIONS[name](result)].append(result.seed)
        yield f"mixed {name} ({' against '.join(f'{seed_list(s)}: {v}' for v, s in groups.items())})"
