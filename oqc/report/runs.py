"""Run records as one DataFrame, a line for each run. This is where it is decided which runs count."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from oqc.errors import OQCError
from oqc.records.code import Probes, changed_parts
from oqc.records.folder import RunFolder, find_runs
from oqc.records.identity import flatten
from oqc.records.metric import FIGURES, METRICS
from oqc.records.migrate import with_gccm_order
from oqc.records.result import Result
from oqc.report.formats import machine

OUTCOMES = ("finished", "diverged")  # the states that count
# These columns are there even where no run has a result.
COLUMNS = (
    *("dataset", "variant", "seed", "split", *FIGURES, "loss", "params", "trainable_params", "macs", "hidden"),
    *(metric.speed for metric in METRICS.values()),
    *("task", "state", "hash", "folder", "machine", "precision", "compiled", "code_fingerprint"),
    *("data.train", "data.evaluated", "data.partial", "data.fingerprint"),
)
INTERNAL = ("place", "copies", "changed", "identity", "probes", "edited_relatives")

_RUN_NAME = re.compile(r".*-([0-9a-f]{10})-s(\d+)")


@dataclass
class _Run:
    folder: RunFolder
    place: str  # below the folder of runs
    hash: str
    seed: int
    state: str  # one of OUTCOMES, or stale, failed, damaged or unfinished
    result: Result | None = None
    changed: tuple[str, ...] = ()  # what makes it stale


def read_runs(roots: Iterable[Path], problems: list[str]) -> pd.DataFrame:
    """One line for each hash and seed, in whatever state. What cannot be read is added to `problems`."""
    rows: dict[str, list[_Run]] = defaultdict(list)
    for root in roots:
        for run in sorted(_read(root, problems), key=lambda run: run.place):
            rows[run.hash].append(run)

    lines = []
    for _, runs in sorted(rows.items()):
        _mark_stale(runs)
        # Of several copies of a seed, the place decides which counts, never the outcome.
        ordered = sorted(runs, key=lambda run: (run.seed, run.state not in OUTCOMES))
        for _, (first, *others) in groupby(ordered, lambda run: run.seed):
            lines.append(_line(first) | {"copies": [run.place for run in others if run.result]})
    columns = dict.fromkeys([*COLUMNS, *INTERNAL, *(key for line in lines for key in line)])
    # As objects, or a run without a result would turn every count into a float.
    return pd.DataFrame(lines, columns=list(columns), dtype=object)


def _read(root: Path, problems: list[str]) -> Iterator[_Run]:
    for folder in find_runs(root):
        place = folder.path.relative_to(root).as_posix()
        state = "failed" if folder.failure.exists() else "unfinished"
        if folder.result.exists():
            try:
                result = folder.read_result()
                yield _Run(folder, place, result.hash, result.seed, result.status, result)
                continue
            except OQCError as error:
                problems.append(without_root(error, folder.result, root))
                state = "damaged"
        # Other tools write a config.yaml too, so only the name tells that this is a run.
        if name := _RUN_NAME.fullmatch(folder.path.name):
            yield _Run(folder, place, name[1], int(name[2]), state)


def _mark_stale(runs: list[_Run]) -> None:
    """Mark the runs whose code or data differs from that of later runs, so that no mean mixes versions."""
    ended = [(run, run.result) for run in runs if run.result]
    probes: Probes = {}  # of the later runs that are not stale
    data = None
    for run, result in sorted(ended, key=lambda pair: pair[1].ended or "", reverse=True):
        data = data or result.data.fingerprint
        if changed := changed_parts(result.probes, probes) + ["data"] * (result.data.fingerprint != data):
            run.state, run.changed = "stale", tuple(changed)
        else:
            probes = result.probes | probes


def _line(run: _Run) -> dict[str, Any]:
    line: dict[str, Any] = {}
    if result := run.result:
        line = flatten(
            result.model_dump(exclude={"status", "probes", "edited_relatives"})
            | {"identity": with_gccm_order(result.identity)}
        )
        line |= {"identity": result.identity, "probes": result.probes, "edited_relatives": result.edited_relatives}
        line["machine"] = machine(result.hardware)
    line |= {"hash": run.hash, "seed": run.seed, "state": run.state, "changed": run.changed}
    return line | {"folder": run.folder.path, "place": run.place}


def without_root(error: OQCError, path: Path, root: Path) -> str:
    return str(error).replace(str(path), path.relative_to(root).as_posix())
