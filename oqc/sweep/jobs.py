"""The runs that a command line asks for. All are composed and checked before the first one starts."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from oqc.config.grids import Grid, read_grids
from oqc.config.limits import check_run_count
from oqc.config.settings import Settings
from oqc.errors import OQCError, suggest
from oqc.records.folder import RunFolder
from oqc.records.identity import run_path
from oqc.records.study import Row, Study
from oqc.sweep.launcher import Launcher, is_hydras, read_launcher
from oqc.sweep.rows import compose_row, refuse_indistinguishable
from oqc.sweep.studies import count_runs, load_study, read_study

log = logging.getLogger(__name__)

_SLOW_TO_CHECK = 500  # configurations


@dataclass(frozen=True)
class Job:
    row: str  # its name in the study, or else the variant and the values that the grid sweeps
    settings: Settings
    command: str = ""  # a digest of the runs that were asked for
    is_trial: bool = False  # a trial of a search may diverge without failing the sweep

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(run_path(self.settings))

    def __str__(self) -> str:
        return f"{self.row} on {self.settings.dataset.name}, seed {self.settings.seed}"


@dataclass
class Sweep:
    seeds: list[int]  # from `seed=`; they are run in place of each row's own
    only: Sequence[str]  # --rows
    grid: list[Row] = field(default_factory=list)
    studies: list[Study] = field(default_factory=list)
    launcher: Launcher | None = None
    command: str = ""

    def jobs_of(self, row: Row) -> list[Job]:
        assert row.settings_for
        seeds = row.seeds if row.trial_of else self.seeds or row.seeds
        return [Job(row.name, row.settings_for(seed), self.command, row.trial_of is not None) for seed in seeds]

    def jobs(self, studies: Sequence[Study] | None = None) -> list[Job]:
        """List each run once, ordered by seed, so that a sweep cut short has trained all rows equally."""
        rows = [*self.grid, *(row for study in studies or self.studies for row in study.rows)]
        tuners = (tuner for study in self.studies for tuner in study.tuners)
        searches = {tuner.tuned_as or tuner.name for tuner in tuners if tuner.name in self.only}
        chosen = (row for row in rows if not self.only or row.name in self.only or row.trial_of in searches)
        jobs: dict[Path, Job] = {}
        for _, job in sorted((each for row in chosen for each in enumerate(self.jobs_of(row))), key=lambda x: x[0]):
            jobs.setdefault(job.folder.path, job)
        return list(jobs.values())

    def named(self) -> "Sweep":
        """The sweep with its `command` set. Call it once all rows are there."""
        runs = sorted(job.folder.path.name for job in self.jobs())
        return replace(self, command=hashlib.sha256(repr((runs, self.seeds)).encode()).hexdigest()[:12])


def read_sweep(overrides: Sequence[str], *, multirun: bool, rows: Sequence[str] = ()) -> Sweep:
    """`experiment=` expands to the study's runs with or without `multirun`; `rows` picks some of its rows."""
    hydras = [override for override in overrides if is_hydras(override)]
    grids, runs = [], 0
    for grid in read_grids([override for override in overrides if not is_hydras(override)], multirun=multirun):
        check_run_count(runs := runs + _count_runs(grid))
        grids.append(grid)
    multirun = all(grid.multirun for grid in grids)
    experiments = [grid.experiment for grid in grids if grid.experiment]
    if rows and not all(grid.study for grid in grids):
        raise OQCError("--rows picks rows of a study. Name one with experiment=NAME.")
    seeds, *other_seeds = (grid.seeds for grid in grids)
    if any(other != seeds for other in other_seeds):
        raise OQCError("These files sweep different seeds. Run them one at a time, or give seed= for all.")
    sweep = Sweep(seeds, rows)

    compared: dict[object, list[Row]] = defaultdict(list)
    points = [(grid.study, point) for grid in grids for point in grid.points]
    if len(points) > _SLOW_TO_CHECK:
        log.info("Checking %s configurations.", f"{len(points):,}")
    common = set.intersection(*(set(changes) for _, changes in points))
    for name, changes in points:
        if name is None:
            swept = [each for each in changes if each not in common]
            sweep.grid += (new := [_named_after(compose_row(changes, seeds), swept)])
        else:
            sweep.studies.append(study := load_study(name, changes, sweep.seeds))
            new, known = study.rows, {row.name for row in study.declared}
            for unknown in set(rows) - known:
                raise OQCError(f"{name} has no row {unknown}. {suggest(unknown, known)}")
        compared[name, new[0].settings and new[0].settings.output_dir] += new
    for group in compared.values():
        refuse_indistinguishable(group)
    sweep.launcher = read_launcher(hydras, experiments, multirun=multirun)
    return sweep.named()


def _count_runs(grid: Grid) -> int:
    """Count before any run is composed. A study's size is taken from the grid's first point."""
    each = count_runs(read_study(grid.study, grid.points[0]), grid.seeds) if grid.study else len(grid.seeds) or 1
    return len(grid.points) * each


def _named_after(row: Row, swept: Sequence[str]) -> Row:
    """The variant and the dataset are shown anyway, so the name leaves them out."""
    rest = [each for each in swept if each.partition("=")[2] not in (row.variant, row.dataset)]
    return row.model_copy(update={"name": " ".join([row.name, *rest])})
