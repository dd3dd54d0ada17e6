"""The results of the shipped leaderboard that training here would only repeat."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from oqc.config.settings import Settings
from oqc.models.seeding import seeded
from oqc.records import leaderboard
from oqc.records.code import changed_parts
from oqc.records.leaderboard import Entry, Leaderboard
from oqc.records.result import read_stored
from oqc.records.search import as_point
from oqc.records.study import Study
from oqc.sweep.rows import compose_row
from oqc.tasks import task_for
from oqc.training.probe import probe_run

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A tuned layer's results, and the settings that it was trained with."""

    entry: Entry
    settings: Settings


def shipped_outcomes(
    task: str, study: Study, overrides: Sequence[str], seeds: Sequence[int], names: Collection[str]
) -> list[Outcome]:
    """The results of these rows that still hold under `overrides` of the leaderboard. It logs why others do not."""
    board = read_stored(leaderboard.SHIPPED[task], Leaderboard)
    valid, changed, own = [], defaultdict(list), {row.name: row.overrides for row in study.rows}
    for entry in (entry for entry in board.entries if entry.name in names):
        chosen = (f"{key}={value}" for key, value in as_point(entry.setting).items())
        row = compose_row([f"experiment={study.name}", *overrides, *own[entry.name], *chosen])
        assert row.settings
        same_protocol = row.hash == entry.hash and board.search == study.search and set(seeds) <= entry.by_seed.keys()
        if change := _changes(entry, row.settings) if same_protocol else "protocol":
            changed[change].append(entry.name)
        else:
            by_seed = {seed: entry.by_seed[seed] for seed in seeds}
            valid.append(Outcome(entry.model_copy(update={"by_seed": by_seed}), row.settings))
    if not board.entries:
        log.info("This release ships no results of %s.", study.name)
    for change, lost in changed.items():
        log.info("The shipped results of %s do not apply: the %s changed.", ", ".join(lost), change)
    if valid:
        log.info("Using the shipped results of %s.", ", ".join(entry.name for entry, _ in valid))
    return valid


def _changes(entry: Entry, settings: Settings) -> str:
    task = task_for(settings)
    if task.prepare() != entry.data:
        return "data"
    with seeded(0):
        parts = changed_parts(entry.probes, probe_run(task, task.build()))
    return f"code ({', '.join(parts)})" if parts else ""
