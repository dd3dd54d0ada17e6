"""Compares a sweep's run folders with today's data and code. It downloads nothing and writes nothing."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.code import Probes
from oqc.records.need import Need, Origin, need_of
from oqc.records.result import DataFacts, Result
from oqc.records.study import Study
from oqc.sweep.history import with_history
from oqc.sweep.jobs import Job, Sweep
from oqc.sweep.search import decided
from oqc.tasks import task_for


class Survey:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self._probes: dict[str, Probes] = {}
        self._data: dict[object, str | None] = {}

    def need(self, job: Job) -> Need:
        return need_of(job.settings, partial(self._origin_now, job.settings), job.command)

    def studies(self) -> list[Study]:
        """The studies, with the rows that their searches have decided by now."""
        return [
            with_history(decided(study, lambda row: [self.need(job).result for job in self.sweep.jobs_of(row)]))
            for study in self.sweep.studies
        ]

    def untuned(self) -> list[str]:
        """The rows that were asked for, and for which no search has chosen a setting."""
        return [
            tuner.name
            for study in self.studies()
            for tuner in study.tuners
            if tuner.name in (self.sweep.only or [tuner.name]) and all(row.name != tuner.name for row in study.rows)
        ]

    def describe(self, jobs: Sequence[Job]) -> str:
        """A line for each row with the state of each seed, the cause of each fault, and the totals."""
        rows: dict[tuple[str, str], list[str]] = {}
        causes, totals = [], Counter[str]()
        for job in jobs:
            need, name = self.need(job), job.folder.path.name
            totals[need.state] += 1
            rows.setdefault((job.row, name.rpartition("-")[0]), []).append(f"seed {job.settings.seed} {need.state:<11}")
            if need.state in ("failed", "damaged", "stale"):
                causes.append(f"{name}: {need.reason}")
        width = max(len(row) for row, _ in rows)
        lines = [f"{row:<{width}}  {' '.join(cells)} {stem}" for (row, stem), cells in rows.items()]
        total = ", ".join(f"{count} {state}" for state, count in totals.items())
        return "\n".join([*lines, *causes, f"{len(jobs)} run{'s' * (len(jobs) != 1)}: {total}."])

    def _origin_now(self, settings: Settings, result: Result | None) -> Origin:
        """A finished run stays valid if its data, layer or backbone is not available to check it against."""
        assert result
        source = (settings.dataset, settings.data_dir)
        if source not in self._data:
            self._data[source] = _available_data(settings)
        if result.probes and result.hash not in self._probes:
            self._probes[result.hash] = _available_probes(settings, result.data)
        return Origin(self._data[source], self._probes.get(result.hash, {}))


def _available_data(settings: Settings) -> str | None:
    with suppress(OQCError, OSError):
        if (task := task_for(settings)).is_at_hand():
            return task.prepare()
    return None


def _available_probes(settings: Settings, recorded: DataFacts) -> Probes:
    from oqc.models.seeding import seeded  # these load torch
    from oqc.training.probe import probe_run

    with suppress(Exception), seeded(0):  # a user's code may raise anything, and the runs that need it will say so
        task = task_for(settings)
        return probe_run(task, task.build(recorded))
    return {}
