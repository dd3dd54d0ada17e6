"""A file of configs/experiment/ -> its study, joined with what the folder of runs remembers of it."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from oqc.config.checking import unknown_key, validated
from oqc.config.compose import compose_values
from oqc.config.overrides import key_of, parse
from oqc.config.paths import user_config_dir
from oqc.errors import OQCError, suggest
from oqc.records.folder import RunFolder
from oqc.records.identity import is_hashed, runs_with_hash
from oqc.records.search import Search, as_point
from oqc.records.study import STUDIES, Row, Study, read_plan
from oqc.sweep.rows import compose_row, refuse_twins
from oqc.sweep.search import Tuner

_FILE_KEYS = ("description", "paper_protocol", "seeds", "rows", "baseline", "contrasts", "search")
_MOST_CONTRASTS = 3


def load_study(name: str, overrides: Sequence[str] = (), seeds: Sequence[int] = ()) -> Study:
    """The study `name`, with `overrides` applied to every row and `seeds` added. A search is not yet decided."""
    return compose_study(read_study(name, overrides), name, overrides, seeds)


def compose_study(study: Study, experiment: str, overrides: Sequence[str], seeds: Sequence[int] = ()) -> Study:
    """Each row's overrides, applied to the protocol of the file `experiment`."""
    own = [(row, [f"experiment={experiment}", *overrides, *row.overrides]) for row in study.rows]
    if study.search:
        tuners = [Tuner(row, words, study.search) for row, words in own]
        rows = [trial for tuner in tuners for trial in tuner.grid]
        refuse_twins(tuner.untuned for tuner in tuners)
    else:
        tuners, rows = [], [compose_row(words, row.seeds, row.name) for row, words in own]
    refuse_twins(rows)

    own_data = any(row.identity["dataset.kind"] == "folder" or "dataset.fingerprint" in row.identity for row in rows)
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
    return with_history(study.model_copy(update=facts))


def read_study(name: str, overrides: Sequence[str]) -> Study:
    """As the file has it: its rows are overrides, not yet composed."""
    shared = [override for override in overrides if not key_of(override).startswith(("ffn.", "adapter."))]
    if not (values := compose_values([f"experiment={name}", *shared], only="study")):
        raise OQCError(f"experiment={name} has no `study` key. docs/sweeps.md shows how to write one.")
    _check_keys(values, "study.", _FILE_KEYS, needed=("seeds", "rows", "baseline"))
    if not isinstance(values["rows"], dict):
        raise OQCError("study.rows must give each row a name and its overrides, such as afbo: [ffn=afbo].")
    rows = []
    for row_name, given in values["rows"].items():
        row, section = given if isinstance(given, dict) else {"overrides": given}, f"study.rows.{row_name}."
        _check_keys(row, section, ("overrides", "seeds", "tuned_as"), needed=("overrides",))
        rows.append(
            validated(Row, row | {"name": str(row_name), "seeds": row.get("seeds") or values["seeds"]}, section)
        )
    study = validated(Study, values | {"name": name, "rows": rows}, "study.")

    names = [row.name for row in rows]
    for unknown in {study.baseline, *(each for pair in study.contrasts for each in pair)} - set(names):
        raise OQCError(f"The study names {unknown}, which is not among its rows: {', '.join(names)}.")
    searching = [row.name for row in rows if study.search and not row.tuned_as]
    for wrong in (row for row in rows if row.tuned_as not in (None, *searching)):
        choices = suggest(str(wrong.tuned_as), searching) if searching else "Add study.search."
        raise OQCError(f"study.rows.{wrong.name}.tuned_as must name a row that has a search of its own. {choices}")
    if len(study.contrasts) > _MOST_CONTRASTS:
        raise OQCError(f"study.contrasts has {len(study.contrasts)} entries. Name at most {_MOST_CONTRASTS}.")
    varied, given = {key_of(each) for row in rows for each in row.overrides}, set(map(key_of, overrides))
    for key in varied & given:
        raise OQCError(f"The rows of {name} set {key} themselves. Pick rows with --rows, or write your own study.")
    if search := study.search:
        for key in search.grid.keys() & (varied | given):
            raise OQCError(f"{name} searches {key}, so neither a row nor an override may set it.")
        if "epochs" in search.grid and search.length < 1:
            raise OQCError(f"{name} searches epochs, so its trials cannot be shorter. Leave out study.search.length.")
    return study


def _check_keys(values: dict[str, Any], section: str, known: Sequence[str], needed: Sequence[str]) -> None:
    for key in values.keys() - set(known):
        raise unknown_key(f"{section}{key}", [section + each for each in known])
    for key in needed:
        if values.get(key) is None:
            raise OQCError(f"The config has no {section}{key}. Add it.")


def output_dir_of(study: Study) -> Path:
    assert study.rows[0].settings
    return study.rows[0].settings.output_dir


def with_history(study: Study) -> Study:
    """With what its stored self adds: its key, added seeds, its search's limit, and when each contrast was named."""
    # Not the rows that a search adds: the study must keep its key as they arrive.
    fixed = "".join(row.hash for row in [trial for tuner in study.tuners for trial in tuner.grid] or study.rows)
    hashed_key = f"{study.name}-{hashlib.sha256(fixed.encode()).hexdigest()[:6]}"
    namesakes = list(_stored(study.name, output_dir_of(study)))
    earlier = next((other for other in namesakes if other.key == hashed_key or _is_same(study, other)), None)
    name_is_free = not study.overrides and all(other.key != study.name for other in namesakes)
    key = earlier.key if earlier else study.name if name_is_free else hashed_key

    # Once the protocol in the file has changed, the earlier study's seeds and contrasts were about other runs.
    if earlier and not {row.hash for row in earlier.rows} & {row.hash for row in study.rows}:
        earlier = None
    kept = (
        [seed for seed in earlier.added_seeds if any(seed not in row.seeds for row in study.tuners or study.rows)]
        if earlier
        else []
    )
    added = list(dict.fromkeys([*kept, *study.added_seeds]))
    rows = [
        row if row.trial_of else row.model_copy(update={"seeds": list(dict.fromkeys([*row.seeds, *added]))})
        for row in study.rows
    ]
    facts = {
        "key": key,
        "added_seeds": added,
        "rows": rows,
        "earlier_rows": earlier.rows if earlier else [],
        "named_before": _named_before(study, earlier),
        "search": _with_earlier_limit(study.search, earlier),
    }
    return study.model_copy(update=facts)


def dropped_rows(study: Study) -> Iterator[Row]:
    """Those that its search had called for when it was last stored, and does not call for now."""
    tuners, hashes = {tuner.name: tuner for tuner in study.tuners}, {row.hash for row in study.rows}
    stored = (other for other in _stored(study.name, output_dir_of(study)) if other.key == study.key)
    for row in (row for other in stored for row in other.rows if row.hash not in hashes):
        if row.setting and (tuner := tuners.get(row.trial_of or row.name)):
            with suppress(OQCError):  # the file may no longer allow that setting
                if again := tuner.row_at(as_point(row.setting), tested=not row.trial_of):
                    yield again.model_copy(update={"seeds": row.seeds})


def _with_earlier_limit(search: Search | None, earlier: Study | None) -> Search | None:
    """Going further could replace rows whose test figures are known, so only the study's file can ask for that."""
    if not (search and earlier and earlier.search) or "extend" in search.model_fields_set:
        return search
    return search.model_copy(update={"extend": earlier.search.extend})


def _stored(name: str, output_dir: Path) -> Iterator[Study]:
    for path in sorted((output_dir / STUDIES).glob("*.json")):
        with suppress(OQCError):  # `oqc tables` names a damaged one
            if (study := read_plan(path)).name == name:
                yield study


def _is_same(a: Study, b: Study) -> bool:
    """Its file may have been edited, but it has the same overrides, and the same data wherever that lies."""
    changes = [[each for each in study.overrides if key_of(each) != "dataset.path"] for study in (a, b)]
    data = [{row.identity.get("dataset.fingerprint") for row in study.rows} for study in (a, b)]
    return changes[0] == changes[1] and bool(data[0] & data[1])


def _named_before(study: Study, earlier: Study | None) -> list[tuple[str, str]]:
    """A contrast can be named, or dropped, until both of its rows have a result. From then on it stays as it was."""

    def is_seen(pair: tuple[str, str]) -> bool:
        runs = (runs_with_hash(output_dir_of(study), hash) for hash in pair)
        return all(any(RunFolder(path).result.exists() for path in paths) for paths in runs)

    def listed(study: Study) -> list[tuple[str, str]]:
        return [pair for a, b in study.contrasts if (pair := study.hashes(a, b))]

    before = [] if earlier is None else listed(earlier) if earlier.named_before is None else earlier.named_before
    return sorted({*filter(is_seen, before), *(pair for pair in listed(study) if not is_seen(pair))})


def _shareable_override(override: str) -> str:
    value = parse(override).value()
    if not (isinstance(value, str) and Path(value).is_absolute()):
        return override
    path = _shareable(Path(value))
    quoted = path if re.fullmatch(r"[\w./-]+", path, re.ASCII) else "'{}'".format(path.replace("'", r"\'"))
    return f"{override.partition('=')[0]}={quoted}"


def _shareable(path: Path) -> str:
    """Records hold no absolute path. So: as seen from the working folder, or only its end where the two lie apart."""
    near = path.parts[:2] == Path.cwd().parts[:2]
    return Path(os.path.relpath(path)).as_posix() if near else f".../{path.name}"
