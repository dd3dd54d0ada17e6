"""The runs that a command line asks for. All are composed and checked before the first one starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from oqc.config.compose import compose_settings
from oqc.config.overrides import check, expand, key_of
from oqc.config.settings import Settings
from oqc.config.study import load_study
from oqc.errors import OQCError, suggest
from oqc.records.folder import RunFolder
from oqc.records.identity import run_path
from oqc.records.plan import Plan
from oqc.records.planning import plan_of
from oqc.records.tuning import tuned
from oqc.sweep.launcher import Launcher, is_hydras, read_launcher


@dataclass(frozen=True)
class Job:
    row: str  # the study's name for it, else the variant
    settings: Settings
    is_trial: bool = False  # of a search, where diverging is an answer like any other

    @property
    def folder(self) -> RunFolder:
        return RunFolder(run_path(self.settings))

    def __str__(self) -> str:
        return f"{self.row} on {self.settings.dataset.name}, seed {self.settings.seed}"


@dataclass
class Sweep:
    jobs: list[Job] = field(default_factory=list)
    plans: list[tuple[Plan, Path]] = field(default_factory=list)  # each with its output_dir
    searching: bool = False  # its trials decide some of its jobs, so it is read again after them
    launcher: Launcher | None = None  # without one, the jobs run in turn in this process


def read_sweep(overrides: Sequence[str], *, multirun: bool, rows: Sequence[str] = ()) -> Sweep:
    """`experiment=` expands to the study's runs with or without `multirun`; `rows` picks some of its rows."""
    hydras = [override for override in overrides if is_hydras(override)]
    overrides = [override for override in overrides if not is_hydras(override)]
    if rows and "experiment" not in map(key_of, overrides):
        raise OQCError("--rows picks rows of a study. Name one with experiment=NAME.")
    seed_overrides = [override for override in overrides if key_of(override) == "seed"]
    others = [override for override in overrides if key_of(override) != "seed"]
    if not multirun:
        for override in overrides:
            if key_of(override) not in ("experiment", "seed") or "experiment" not in map(key_of, overrides):
                check(override)
    seeds = [compose_settings(chosen).seed for chosen in expand(seed_overrides)] if seed_overrides else []

    sweep = Sweep()
    runs: list[tuple[int, Job]] = []  # each with its seed's place in the list of seeds
    for combination in expand(others):
        experiments = [override.partition("=")[2] for override in combination if key_of(override) == "experiment"]
        if not experiments:
            settings = compose_settings(combination)
            runs += _seeded(Job(settings.variant, settings), seeds or [settings.seed])
            continue
        changes = [override for override in combination if key_of(override) != "experiment"]
        study = tuned(load_study(experiments[-1], changes, seeds))
        sweep.plans.append((plan_of(study), study.rows[0].settings.output_dir))
        sweep.searching |= study.spec.search is not None
        for name in set(rows) - set(study.spec.rows):
            raise OQCError(f"{study.name} has no row {name}. {suggest(name, study.spec.rows)}")
        for row in study.rows:
            if (row.trial_of or row.name) in rows or not rows:
                runs += _seeded(Job(row.name, row.settings, is_trial=row.trial_of is not None), row.seeds)

    # Seed by seed, so that a sweep cut short is still paired. A run that two rows share is trained once.
    jobs: dict[Path, Job] = {}
    for _, job in sorted(runs, key=lambda run: run[0]):
        jobs.setdefault(job.folder.path, job)
    sweep.jobs = list(jobs.values())
    sweep.launcher = read_launcher(hydras, [plan.name for plan, _ in sweep.plans], multirun=multirun)
    return sweep


def _seeded(job: Job, seeds: Sequence[int]) -> list[tuple[int, Job]]:
    return list(enumerate(replace(job, settings=job.settings.model_copy(update={"seed": seed})) for seed in seeds))
