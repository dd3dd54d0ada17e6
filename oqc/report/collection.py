"""Reading a folder of runs into studies. It changes nothing there, and no bad record stops it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oqc.errors import OQCError, suggest
from oqc.records.benchmark import Benchmark, find_benchmarks
from oqc.records.folder import find_runs
from oqc.records.plan import Plan, find_plans
from oqc.records.result import S, read_stored
from oqc.report.rows import Run
from oqc.report.studies import Study, loose_studies, mark_borrowed, planned_studies

# Stands for an absolute path, which would tie the text to one machine.
RUNS_DIR = "RUNS_DIR"
_RUN_NAME = re.compile(r".*-([0-9a-f]{10})-s(\d+)")


@dataclass(frozen=True)
class Collection:
    studies: Sequence[Study]
    benchmarks: Sequence[Benchmark]
    problems: Sequence[str]  # what was left out, and why
    options: Sequence[str] = ()  # the command-line words that select this view
    root: str = RUNS_DIR  # the folder of runs, as commands name it


def collect(root: Path, baseline: str | None = None, only: Sequence[str] = ()) -> Collection:
    """All that `root` holds, or the studies named in `only`. `baseline` is a row's name or a variant."""
    if root.exists() and not root.is_dir():
        raise OQCError(f"{root} is not a folder. Name the folder that holds the runs.")
    problems: list[str] = []
    runs = _read_runs(root, problems)
    named = Path(RUNS_DIR) if root.is_absolute() else root
    stored = _read_all(find_plans(root), Plan, root, problems)
    plans = [(plan, (named / place).parents[1]) for place, plan in stored.items()]
    benchmarks = list(_read_all(find_benchmarks(root), Benchmark, root, problems).values())

    studies = _studies(plans, runs)
    if unknown := [name for name in only if not any(_answers_to(study, name) for study in studies)]:
        from oqc.records.planning import plan_study  # loads Hydra

        studies = _studies([*plans, *((plan_study(name), named) for name in dict.fromkeys(unknown))], runs)
    shown = {row.hash for study in studies for row in study.rows}
    for hash, seeds in runs.items():
        if hash not in shown:
            problems += [f"{run.place}: {run.state}." for run in seeds.values() if run.state != "damaged"]

    if only:
        studies = [study for study in studies if any(_answers_to(study, name) for name in only)]
    if baseline is not None and studies:
        if not any(study.find(baseline) for study in studies):
            known = {name for study in studies for row in study.rows for name in (row.name, row.variant)}
            raise OQCError(f"No row or variant is named {baseline}. {suggest(baseline, known)}")
        studies = [replace(study, baseline=study.find(baseline) or study.baseline) for study in studies]
    options = ["--baseline", baseline] if baseline else []
    options += ["--study", *only] if only else []
    return Collection(studies, benchmarks, problems, options, named.as_posix())


def _answers_to(study: Study, name: str) -> bool:
    return name == study.key or (study.plan is not None and name in (study.plan.name, study.plan.key))


def _studies(plans: Sequence[tuple[Plan, Path]], runs: dict[str, dict[int, Run]]) -> list[Study]:
    """Each plan comes with its output_dir."""
    claimed = {(row.hash, seed) for plan, _ in plans for row in plan.rows for seed in row.seeds}
    studies = []
    for plan, folder in sorted(plans, key=lambda pair: (not pair[0].paper_protocol, pair[0].key)):
        studies += [replace(study, output_dir=folder.as_posix()) for study in planned_studies(plan, runs, claimed)]
    studies = mark_borrowed(studies)
    studies += loose_studies(runs, planned={hash for hash, _ in claimed})

    # Merged folders can hold two plans under one key. Each needs a file of its own, whatever the case.
    taken = {"claims", "benchmarks"}
    for place, study in enumerate(studies):
        number, key = 1, study.key
        while key.lower() in taken:
            number += 1
            key = f"{study.key}-{number}"
            studies[place] = replace(study, key=key, title=f"{study.title} ({number})")
        taken.add(key.lower())
    return studies


def _read_runs(root: Path, problems: list[str]) -> dict[str, dict[int, Run]]:
    found = defaultdict(list)
    for folder in find_runs(root):
        place = folder.path.relative_to(root).as_posix()
        state = "failed" if folder.failure.exists() else "unfinished"
        if folder.result.exists():
            try:
                result = folder.read_result()
            except OQCError as error:
                problems.append(_without_root(error, folder.result, root))
                state = "damaged"
            else:
                run = Run(folder, place, result.hash, result.seed, result.status, result)
                found[run.hash, run.seed].append(run)
                continue
        # Other tools write a config.yaml too, so only the name tells that this is a run.
        if name := _RUN_NAME.fullmatch(folder.path.name):
            found[name[1], int(name[2])].append(Run(folder, place, name[1], int(name[2]), state))

    runs: dict[str, dict[int, Run]] = defaultdict(dict)
    for (hash, seed), copies in sorted(found.items()):
        # The place decides which copy counts, never the outcome.
        first, *others = sorted(copies, key=lambda run: (run.result is None, run.place))
        runs[hash][seed] = replace(first, copies=tuple(run.place for run in others if run.result))
    return dict(runs)


def _read_all(paths: Iterable[Path], kind: type[S], root: Path, problems: list[str]) -> dict[Path, S]:
    """By place below `root`. Of equal files, the first."""
    found: dict[Path, S] = {}
    for path in paths:
        try:
            if (stored := read_stored(path, kind)) not in found.values():
                found[path.relative_to(root)] = stored
        except OQCError as error:
            problems.append(_without_root(error, path, root))
    return found


def _without_root(error: OQCError, path: Path, root: Path) -> str:
    return str(error).replace(os.fspath(path), path.relative_to(root).as_posix())
