"""What a study takes over from its stored plan: its key, its added seeds, and when each contrast was named."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oqc.config.overrides import key_of
from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.identity import runs_with_hash
from oqc.records.study import STUDIES, Study, read_plan


def output_dir_of(study: Study) -> Path:
    """The folder that holds the study's plan."""
    assert study.rows[0].settings
    return study.rows[0].settings.output_dir


def with_history(study: Study) -> Study:
    key, stored = _key_and_plan(study)
    # If the two share no run, the file's protocol has changed, and the stored seeds and contrasts do not apply.
    applies = stored and {row.hash for row in stored.rows} & {row.hash for row in study.rows}
    earlier = stored if stored and applies else Study(name=study.name, rows=[])

    kept = [seed for seed in earlier.added_seeds if any(seed not in row.seeds for row in study.declared)]
    added = list(dict.fromkeys([*kept, *study.added_seeds]))
    rows = [
        row if row.trial_of else row.model_copy(update={"seeds": list(dict.fromkeys([*row.seeds, *added]))})
        for row in study.rows
    ]
    search = study.search
    # Searching otherwise could replace runs whose test results are known, so only the study's file can ask for it.
    if search and stored and stored.search:
        limits = stored.search.model_dump(include={"extend", "least_steps"} - search.model_fields_set)
        search = search.model_copy(update=limits)
    facts = {
        "key": key,
        "added_seeds": added,
        "rows": rows,
        "earlier_rows": stored.rows if stored else [],
        "named_before": _named_before(study, earlier),
        "search": search,
    }
    return study.model_copy(update=facts)


def _key_and_plan(study: Study) -> tuple[str, Study | None]:
    # The rows that a search adds are left out, because the study must keep its key as they arrive.
    trials = (trial for tuner in study.tuners for trial in tuner.grid)
    fixed = [row.hash for row in (*trials, *(row for row in study.rows if not row.setting))]
    hashed_key = f"{study.name}-{hashlib.sha256(''.join(fixed).encode()).hexdigest()[:6]}"
    plans = list(_plans_named(study.name, output_dir_of(study)))
    same = [plan for plan in plans if plan.key == hashed_key or _is_same(study, plan)]
    # An override may have moved into the file, which leaves the runs as they were.
    same += [plan for plan in plans if set(fixed) <= {row.hash for row in plan.rows}]
    if same:
        return same[0].key, same[0]
    name_is_free = not study.overrides and all(plan.key != study.name for plan in plans)
    return study.name if name_is_free else hashed_key, None


def _plans_named(name: str, output_dir: Path) -> Iterator[Study]:
    for path in sorted((output_dir / STUDIES).glob("*.json")):
        with suppress(OQCError):  # `oqc tables` reports a damaged plan
            if (study := read_plan(path)).name == name:
                yield study


def _is_same(a: Study, b: Study) -> bool:
    """The file may have been edited, but both have the same overrides and the same data, wherever that lies."""
    changes = [[each for each in study.overrides if key_of(each) != "dataset.path"] for study in (a, b)]
    data = [{row.identity.get("dataset.fingerprint") for row in study.rows} for study in (a, b)]
    return changes[0] == changes[1] and bool(data[0] & data[1])


def _named_before(study: Study, earlier: Study) -> list[tuple[str, str]]:
    """A contrast can be named or dropped until both of its rows have a result. From then on it stays as it was."""
    folders = {row.hash: row.settings.output_dir for row in study.rows if row.settings}

    def has_results(pair: tuple[str, str]) -> bool:
        runs = (runs_with_hash(folders.get(hash, output_dir_of(study)), hash) for hash in pair)
        return all(any(RunFolder(path).result.exists() for path in paths) for paths in runs)

    def listed(study: Study) -> list[tuple[str, str]]:
        return [pair for a, b in study.contrasts if (pair := study.hashes(a, b))]

    before = listed(earlier) if earlier.named_before is None else earlier.named_before
    return sorted({*filter(has_results, before), *(pair for pair in listed(study) if not has_results(pair))})
