"""Reading a folder of runs into views of its studies. It changes nothing there, and no bad record stops it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from oqc.errors import OQCError, suggest
from oqc.records import leaderboard
from oqc.records.benchmark import Benchmark, find_benchmarks
from oqc.records.folder import RunFolder
from oqc.records.metric import METRICS
from oqc.records.migrate import with_gccm_order
from oqc.records.result import S, read_stored
from oqc.records.study import Row, Study, find_studies, read_plan
from oqc.report.formats import file_name
from oqc.report.protocol import Identity, as_overrides, shared
from oqc.report.runs import read_runs, without_root
from oqc.report.stats import best_first
from oqc.report.unplanned import unplanned_views
from oqc.report.views import RowView, StudyView

Departures = Callable[
    [str, Identity], Mapping[str, Any]
]  # how a configuration differs from the variant that it is named after

RUNS_DIR = Path("RUNS_DIR")  # stands for an absolute path, which would tie a file to one machine
_AS_IN_THE_PLAN = ("name", "variant", "dataset", "hash", "setting", "trial_of", "tuned_as", "picked_by")
_SETS_THE_SIZE = re.compile(r"\+*model[.=]")
_OTHER_FILES = ("paper", "claims", "benchmarks")  # beside the studies' tables


@dataclass(frozen=True)
class Collection:
    root: Path
    runs: pd.DataFrame
    views: Sequence[StudyView]
    benchmarks: Sequence[Benchmark]
    problems: Sequence[str]  # what was left out, and why
    brief: Sequence[str] | None = None  # if given, only the studies of these keys get files, with their main figures

    @property
    def of_paper(self) -> bool:
        return any(view.of_paper for view in self.views)

    @property
    def written(self) -> list[StudyView]:
        """The views that get files of their own."""
        return [view for view in self.views if self.brief is None or (view.study.key in self.brief and view.started)]

    def named(self, name: str) -> list[StudyView]:
        return [view for view in self.views if name in (view.key, view.study.name, view.study.key)]

    def only(self, names: Sequence[str]) -> Self:
        views = [view for view in self.views if any(view in self.named(name) for name in names)]
        return replace(self, views=views, benchmarks=[])

    def with_baseline(self, name: str) -> Self:
        """Use the row or variant `name` as the baseline of every table that has it."""
        if self.views and not any(view.find(name) for view in self.views):
            known = {each for view in self.views for row in view.rows for each in (row.name, row.variant)}
            raise OQCError(f"No row or variant is named {name}. {suggest(name, known)}")
        return replace(self, views=[replace(view, baseline=view.find(name) or view.baseline) for view in self.views])

    def with_columns(self, names: Sequence[str]) -> Self:
        return replace(self, views=[replace(view, columns=names) for view in self.views])

    def portable(self) -> Self:
        """Remove absolute paths from the commands, for the files that are written."""
        if not self.root.is_absolute():
            return self
        views = [
            replace(v, output_dir=v.output_dir and RUNS_DIR / v.output_dir.relative_to(self.root)) for v in self.views
        ]
        return replace(self, root=RUNS_DIR, views=views)


def collect(
    root: Path,
    *more: Path,
    studies: Sequence[Study] = (),
    departures: Departures = lambda variant, identity: {},
    of_paper: Callable[[StudyView], bool] = lambda view: False,
) -> Collection:
    """Read all records below the folders. `studies` are shown beside those that are stored there."""
    roots = (root, *more)
    if file := next((path for path in roots if path.exists() and not path.is_dir()), None):
        raise OQCError(f"{file} is not a folder. Name the folder that holds the runs.")
    problems: list[str] = []
    runs = read_runs(roots, problems)
    stored = [(study, path.parents[1]) for path, study in _read_all(roots, find_studies, read_plan, problems)]
    stored += [(study, root) for study in studies]
    read_benchmark = partial(read_stored, kind=Benchmark)
    benchmarks = [benchmark for _, benchmark in _read_all(roots, find_benchmarks, read_benchmark, problems)]

    by_hash = {hash: lines.set_index(pd.Index(list(lines["seed"]))) for hash, lines in runs.groupby("hash")}
    claimed = {(row.hash, seed) for study, _ in stored for row in study.rows for seed in row.seeds}
    paths = _data_paths(runs)

    def view_of(row: Row, planned: bool) -> RowView:
        """A planned row takes its own seeds, and further ones that no study has claimed."""
        lines = by_hash.get(row.hash, runs[:0])
        if others := [s for s in lines.index if planned and s not in row.seeds and (row.hash, s) in claimed]:
            lines = lines.drop(index=others)
        identity = with_gccm_order(row.identity)
        if fingerprint := identity.pop("dataset.fingerprint", None):
            identity["dataset.path"] = paths.get(fingerprint, f"({fingerprint[:8]})")
        return RowView(
            metric=METRICS[row.task],
            identity=identity,
            departures=departures(row.variant, identity),
            planned=row.seeds if planned else [],
            runs=lines,
            given_label=row.label,
            **{name: getattr(row, name) for name in _AS_IN_THE_PLAN},
        )

    views: list[StudyView] = []
    for study, output_dir in sorted(stored, key=lambda pair: (not pair[0].paper_protocol, pair[0].key)):
        views += _by_split(study, [view_of(row, planned=True) for row in study.rows], output_dir)
    views = _join_sizes(_mark_shared_runs(views)) + unplanned_views(
        runs, {hash for hash, _ in claimed}, lambda row: view_of(row, False)
    )
    families = _families(study for study, _ in stored)
    views = [replace(view, of_paper=of_paper(view), families=families) for view in views]

    hidden = runs[~runs["hash"].isin({row.hash for view in views for row in view.rows}) & (runs["state"] != "damaged")]
    problems += [f"{place}: {state}." for place, state in zip(hidden["place"], hidden["state"], strict=True)]
    return Collection(root, runs, list(_with_unique_keys(views)), benchmarks, problems)


def _read_all(
    roots: Iterable[Path], find: Callable[[Path], list[Path]], read: Callable[[Path], S], problems: list[str]
) -> list[tuple[Path, S]]:
    """Read the stored files of one kind. Of files with equal content, only the first is kept."""
    found: dict[Path, S] = {}
    for root in roots:
        for path in find(root):
            try:
                if (stored := read(path)) not in found.values():
                    found[path] = stored
            except OQCError as error:
                problems.append(without_root(error, path, root))
    return list(found.items())


def _families(studies: Iterable[Study]) -> dict[frozenset[str], int]:
    """A contrast that is primary in several studies takes the widest of their corrections."""
    return {
        frozenset(hashes): study.family
        for study in sorted(studies, key=lambda study: study.family)
        for a, b in study.contrasts
        if (hashes := study.hashes(a, b)) and study.is_primary(a, b)
    }


def _data_paths(runs: pd.DataFrame) -> dict[str, str]:
    """A name for each fingerprint of a user's data: its path, and where that is ambiguous the fingerprint too."""
    paths: dict[str, str] = {}
    for fingerprint, folder in zip(runs.get("identity.dataset.fingerprint", ()), runs["folder"], strict=False):
        if isinstance(fingerprint, str) and fingerprint not in paths:
            with suppress(OQCError, KeyError, TypeError):
                paths[fingerprint] = str(RunFolder(folder).read_config()["dataset"]["path"])
    uses = Counter(paths.values())
    return {key: path if uses[path] == 1 else f"{path} ({key[:8]})" for key, path in paths.items()}


def _by_split(study: Study, rows: Sequence[RowView], output_dir: Path) -> Iterator[StudyView]:
    """Make one view for each split, so that validation runs never share a table with test runs."""
    searched = list(dict.fromkeys(row.trial_of for row in rows))
    rows = sorted(rows, key=lambda row: searched.index(row.trial_of))  # trials beyond the grid are stored last
    uses = Counter(row.label for row in rows)  # a layer's file may have inherited another's label
    rows = [row if uses[row.label] == 1 else replace(row, given_label=row.name) for row in rows]
    key, trials = study.key, [row for row in rows if row.trial_of]
    for split in ("test", "holdout"):
        if part := [row for row in rows if row.split == split]:
            if study.name in leaderboard.STUDIES.values() and split == "test":
                part.sort(key=lambda row: best_first(row.by_seed, row.metric, bool(row.seeds("diverged"))))
            data = as_overrides(common := shared([row.identity for row in part]), common.keys() & {"dataset.path"})
            baseline = next((row for row in part if row.name == study.baseline), None)
            details = " ".join(filter(None, [data, *filter(_SETS_THE_SIZE.match, study.overrides)]))
            title = f"{key} ({details})" if details else key
            yield StudyView(study, file_name(key), title, part, baseline, output_dir, trials)
            key += "-holdout"


def _mark_shared_runs(views: Sequence[StudyView]) -> list[StudyView]:
    """Mark the studies whose only runs belong to another study too. They would otherwise look half done."""
    runs = {view: {(row.hash, seed) for row in view.rows for seed in row.runs.index} for view in views}
    done = {view: min(1, len(runs[view]) / sum(len(row.planned) for row in view.rows)) for view in views}
    return [
        replace(a, has_only_shared_runs=any(runs[a] <= runs[b] and done[a] < done[b] for b in views)) for a in views
    ]


def _join_sizes(views: Sequence[StudyView]) -> list[StudyView]:
    """Where one study was run with several models, its first view gets the rows of all."""
    alike = defaultdict(list)
    for view in (view for view in views if view.started and view.split == "test"):
        others = tuple(sorted(each for each in view.study.overrides if not _SETS_THE_SIZE.match(each)))
        alike[view.study.name, view.output_dir, others].append(view)
    rows = {sizes[0]: [row for view in sizes for row in view.rows] for sizes in alike.values() if len(sizes) > 1}
    return [replace(view, all_sizes=rows.get(view, ())) for view in views]


def _with_unique_keys(views: Iterable[StudyView]) -> Iterator[StudyView]:
    """Merged folders can hold two studies under one key. Each needs a file of its own, whatever the case."""
    taken = set(_OTHER_FILES)
    for view in views:
        number, key = 1, view.key
        while key.lower() in taken:
            number += 1
            key = f"{view.key}-{number}"
        taken.add(key.lower())
        yield view if number == 1 else replace(view, key=key, title=f"{view.title} ({number})")
