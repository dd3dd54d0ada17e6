"""Reads the study in a file of configs/experiment/, checks it, and composes its rows."""

import os
import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from oqc.config.checking import unknown_key, validated
from oqc.config.compose import compose_study_section
from oqc.config.limits import check_run_count
from oqc.config.overrides import key_of, parse
from oqc.config.paths import user_config_dir
from oqc.errors import OQCError, suggest
from oqc.records.identity import is_hashed
from oqc.records.search import Search
from oqc.records.study import Row, Study
from oqc.sweep.history import with_history
from oqc.sweep.rows import compose_row, refuse_indistinguishable, refuse_mixed_seeds
from oqc.sweep.search import Tuner
from oqc.tasks import task_for

_FILE_KEYS = ("description", "paper_protocol", "seeds", "rows", "baseline", "contrasts", "search")
_MOST_CONTRASTS = 3


def load_study(name: str, overrides: Sequence[str] = (), seeds: Sequence[int] = ()) -> Study:
    """The study `name`, with `overrides` applied to every row and `seeds` added. A search is not yet decided."""
    return compose_study(read_study(name, overrides), name, overrides, seeds)


def compose_study(study: Study, experiment: str, overrides: Sequence[str], seeds: Sequence[int] = ()) -> Study:
    """Apply each row's overrides to the protocol of the file `experiment`."""
    check_run_count(count_runs(study, seeds))
    tuners, plain = [], []
    for row in study.rows:
        words = [f"experiment={experiment}", *overrides, *row.overrides]
        if search := study.search_of(row):
            check_search(study.name, search, words)
            tuners.append(Tuner(row, words, search))
        else:
            plain.append(compose_row(words, row.seeds, row.name, label=row.label))
    rows = [*plain, *(trial for tuner in tuners for trial in tuner.grid)]
    refuse_indistinguishable([*plain, *(tuner.untuned for tuner in tuners)])
    refuse_indistinguishable(rows)
    if len(tasks := sorted({row.task for row in rows})) > 1:
        raise OQCError(f"{study.name} has rows on {' and on '.join(tasks)}, which cannot share a table. Split it.")

    own_data = any(map(_has_own_data, rows))
    changes = [each for each in overrides if is_hashed(key_of(each)) or (own_data and key_of(each) == "dataset.path")]
    config_dir = user_config_dir()
    facts = {
        "rows": rows,
        "tuners": tuners,
        "overrides": [_shareable_override(change) for change in changes],
        "config_dir": None if config_dir == Path("configs").resolve() else _shareable(config_dir),
        "paper_protocol": study.paper_protocol and not changes,
        "added_seeds": [seed for seed in seeds if any(seed not in row.seeds for row in study.rows)],
    }
    composed = with_history(study.model_copy(update=facts))
    if composed.search != study.search:
        return compose_study(study.model_copy(update={"search": composed.search}), experiment, overrides, seeds)
    for row in [*composed.rows, *(tuner.untuned for tuner in tuners)]:
        refuse_mixed_seeds(row, row.seeds if row.trial_of else {*row.seeds, *composed.added_seeds})
    return composed


def count_runs(study: Study, seeds: Sequence[int]) -> int:
    """Count the runs that a study will plan if `seeds` are added to it, without composing it."""
    searches = filter(None, (study.search_of(row) for row in study.rows if not row.tuned_as))
    trials = sum(prod(map(len, search.grid.values())) * len(search.seeds) for search in searches)
    return trials + sum(len({*row.seeds, *seeds}) for row in study.rows)


def check_search(name: str, search: Search, overrides: Sequence[str]) -> None:
    for key in set(map(key_of, search.grid)) & set(map(key_of, overrides)):
        raise OQCError(f"{name} searches {key}, so neither a row nor an override may set it.")
    for key in set(search.not_extended) - search.grid.keys():
        raise OQCError(f"search.not_extended names {key}, which is not in the grid. {suggest(key, search.grid)}")
    if "seed" in search.grid:
        raise OQCError(f"{name} cannot search the seed. List the trials' seeds in study.search.seeds.")
    if "epochs" in search.grid and search.length < 1:
        raise OQCError(f"{name} searches epochs, so its trials cannot be shorter. Leave out study.search.length.")


def _has_own_data(row: Row) -> bool:
    assert row.settings
    dataset = row.settings.dataset
    return bool(dataset.path and (dataset.fingerprint or not task_for(row.settings).official_fingerprint))


def read_study(name: str, overrides: Sequence[str]) -> Study:
    """The study as its file has it. Its rows hold overrides, and are not yet composed."""
    shared = [override for override in overrides if not key_of(override).startswith(("ffn.", "adapter."))]
    values = compose_study_section([f"experiment={name}", *shared])
    if not (values and isinstance(values, dict)):
        raise OQCError(f"experiment={name} has no `study` key. docs/sweeps.md shows how to write one.")
    _check_keys(values, "study.", _FILE_KEYS, needed=("seeds", "rows", "baseline"))
    if not isinstance(values["rows"], dict):
        raise OQCError("study.rows must give each row a name and its overrides, such as afbo: [ffn=afbo].")
    rows, planned = [], 0
    for row_name, given in values["rows"].items():
        row, section = given if isinstance(given, dict) else {"overrides": given}, f"study.rows.{row_name}."
        _check_keys(row, section, ("overrides", "seeds", "label", "search", "tuned_as"), needed=("overrides",))
        rows.append(
            validated(Row, row | {"name": str(row_name), "seeds": row.get("seeds") or values["seeds"]}, section)
        )
        check_run_count(planned := planned + len(rows[-1].seeds))
    study = validated(Study, values | {"name": name, "rows": rows}, "study.")

    names = [row.name for row in rows]
    for unknown in {study.baseline, *(each for pair in study.contrasts for each in pair)} - set(names):
        raise OQCError(f"The study names {unknown}, which is not among its rows: {', '.join(names)}.")
    searching = [row.name for row in rows if (study.search or row.search) and not row.tuned_as]
    for wrong in (row for row in rows if row.tuned_as not in (None, *searching)):
        choices = suggest(str(wrong.tuned_as), searching) if searching else "Add study.search."
        raise OQCError(f"study.rows.{wrong.name}.tuned_as must name a row that has a search of its own. {choices}")
    for wrong in (row for row in rows if row.tuned_as and row.search):
        raise OQCError(f"study.rows.{wrong.name} has both tuned_as and a search of its own. Keep one.")
    if len(study.contrasts) > _MOST_CONTRASTS:
        raise OQCError(f"study.contrasts has {len(study.contrasts)} entries. Name at most {_MOST_CONTRASTS}.")
    varied, given = {key_of(each) for row in rows for each in row.overrides}, set(map(key_of, overrides))
    for key in varied & given:
        raise OQCError(f"The rows of {name} set {key} themselves. Pick rows with --rows, or write your own study.")
    return study


def _check_keys(values: dict[str, Any], section: str, known: Sequence[str], needed: Sequence[str]) -> None:
    for key in values.keys() - set(known):
        raise unknown_key(f"{section}{key}", [section + each for each in known])
    for key in needed:
        if values.get(key) is None:
            raise OQCError(f"The config has no {section}{key}. Add it.")


def _shareable_override(override: str) -> str:
    value = parse(override).value()
    if not (isinstance(value, str) and Path(value).is_absolute()):
        return override
    path = _shareable(Path(value))
    quoted = path if re.fullmatch(r"[\w./-]+", path, re.ASCII) else "'{}'".format(path.replace("'", r"\'"))
    return f"{override.partition('=')[0]}={quoted}"


def _shareable(path: Path) -> str:
    """Records hold no absolute path, so give it relative to the working folder, or only its end if it is far away."""
    near = path.parts[:2] == Path.cwd().parts[:2]
    return Path(os.path.relpath(path)).as_posix() if near else f".../{path.name}"
