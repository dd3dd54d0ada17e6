"""The DataFrame of runs, seen through a study and through each of its rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from shlex import quote
from statistics import fmean
from typing import Any

import pandas as pd

from oqc.config.ffn import TARGET
from oqc.records import leaderboard
from oqc.records.code import Probes, changed_parts
from oqc.records.labels import label_of
from oqc.records.metric import Metric
from oqc.records.migrate import OLD_ORDER, is_by_chunk, mixes_tokens
from oqc.records.search import Criterion, as_point
from oqc.records.study import Study
from oqc.report.costs import Costs
from oqc.report.protocol import (
    Identity,
    apart_from,
    as_overrides,
    as_used,
    describe,
    output_override,
    protocol_of,
    shared,
    telling_apart,
)
from oqc.report.runs import OUTCOMES
from oqc.report.stats import BySeed, Contrast, contrast, is_number

TO_DO = ("stale", "failed", "unfinished", "missing")  # a sweep trains these
GAPS = ("diverged", "damaged", *TO_DO)  # every way for a seed not to be in the mean
RANK_KEYS = ("ffn.rank", "ffn.reduction_factor")
LEARNING_RATE = "optimizer.lr"
SPLIT_NAMES = {"test": "test", "holdout": "validation"}


@dataclass(frozen=True, eq=False)
class RowView:
    name: str
    metric: Metric
    variant: str
    dataset: str
    hash: str
    identity: Identity  # with a user's data under a readable `dataset.path`
    departures: Mapping[str, Any]  # the settings in which it differs from the variant that it is named after
    planned: Sequence[int]
    runs: pd.DataFrame  # by seed
    setting: str | None = None  # these four as in a study's row
    trial_of: str | None = None
    tuned_as: str | None = None
    picked_by: Criterion = "loss"
    given_label: str | None = None

    @property
    def label(self) -> str:
        return self.given_label or label_of(self.name, self.variant, self.first("label"))

    @cached_property
    def ended(self) -> pd.DataFrame:
        """The finished and diverged runs. A diverged run has no metric, but still gives the size and the data."""
        return self.runs[self.runs["state"].isin(OUTCOMES)]

    @cached_property
    def _states(self) -> dict[int, str]:
        return dict.fromkeys(self.planned, "missing") | dict(zip(self.runs.index, self.runs["state"], strict=True))

    @cached_property
    def _columns(self) -> dict[str, dict[int, Any]]:
        """Tables read hundreds of cells of each row, which is slow through pandas."""
        columns: dict[str, dict[int, Any]] = defaultdict(dict)
        values, present = self.ended.to_numpy(), self.ended.notna().to_numpy()
        names, seeds = list(self.ended.columns), list(self.ended.index)
        for line, place in zip(*present.nonzero(), strict=True):
            columns[names[place]][seeds[line]] = values[line, place]
        return columns

    def seeds(self, *states: str) -> list[int]:
        return sorted(seed for seed, state in self._states.items() if state in states)

    def column(self, name: str) -> dict[int, Any]:
        """Return a column's value for each finished or diverged run that has one, by seed."""
        return self._columns.get(name, {})

    def first(self, name: str) -> Any:
        """Return a value that all seeds share, such as the model's size, or None if there is no run."""
        return next(iter(self.column(name).values()), None)

    def layers(self, name: str) -> dict[int, list[float]]:
        """A measure of the finished runs by seed, with a value for each layer or one for the model."""
        found = {seed: v if isinstance(v, list) else [v] for seed, v in self.column(name).items()}
        return {s: v for s, v in found.items() if self._states[s] == "finished" and v and all(map(is_number, v))}

    def measure(self, name: str) -> BySeed:
        """A measure by seed, averaged over the layers."""
        return {seed: fmean(values) for seed, values in self.layers(name).items()}

    @cached_property
    def by_seed(self) -> BySeed:
        """The metric of each finished run."""
        return self.measure(self.metric.name)

    @property
    def rate_search(self) -> str | None:
        """The name of the row whose search chose this row's learning rate, or None if the rate is not tuned."""
        return (self.tuned_as or self.name) if self.setting and LEARNING_RATE in as_point(self.setting) else None

    @property
    def has_old_order(self) -> bool:
        return is_by_chunk(self.identity)

    @cached_property
    def partial(self) -> bool:
        return any(self.column("data.partial").values())

    @cached_property
    def leaked(self) -> int:
        """How many of the evaluated examples were also trained on."""
        return int(max(self.column("data.leaked").values(), default=0))

    @property
    def mixes_tokens(self) -> bool | None:
        return next(iter(self.column("mixes_tokens").values()), mixes_tokens(self.identity))

    @property
    def init(self) -> str | None:
        """The layer's `ffn.init`. None stands for its own initialization."""
        init = self.identity.get("ffn.init", "fan_in" if self.identity.get("ffn._target_") == TARGET else None)
        return None if init is None else str(init)

    @property
    def split(self) -> str:
        return "holdout" if self.identity.get("holdout") else "test"


def changed_code(rows: Sequence[RowView]) -> list[str]:
    """The parts of the code that were not the same for all these rows."""
    runs = [(row, seed) for row in rows for seed in row.column("probes")]
    earlier: Probes = {}
    changed: set[str] = set()
    for row, seed in sorted(runs, key=lambda run: run[0].column("ended").get(run[1], "")):
        # What a run found in other configurations of its layer counts only against runs that had ended before it.
        for name in ("probes", "edited_relatives"):
            changed.update(changed_parts(row.column(name)[seed], earlier))
        earlier |= row.column("probes")[seed]
    return sorted(changed)


def why_not_compared(rows: Sequence[RowView]) -> str:
    """Return the reason why these rows cannot be compared, or "" if they can."""
    if any(row.seeds("diverged") for row in rows):  # the seeds that survived are no fair sample
        return "a run diverged"
    if changed_code(rows):
        return "the code changed"
    copies = {
        (row.dataset, row.identity.get("dataset.path"), row.first("data.fingerprint")) for row in rows if row.by_seed
    }
    return "the data changed" if len(copies) > len({copy[:2] for copy in copies}) else ""


def along(rows: Iterable[RowView], key: str, *free: str) -> list[list[RowView]]:
    """Group the rows that differ only in `key` and the `free` keys. Each group is sorted by `key`."""
    groups = defaultdict(list)
    for row in sorted((row for row in rows if key in row.identity), key=lambda row: row.identity[key]):
        groups[apart_from(row.identity, key, *free)].append(row)
    return list(groups.values())


def series_along(rows: Iterable[RowView], *keys: str) -> dict[str, list[RowView]]:
    """Return the groups of `along` that have several rows, each under a name that sets it apart."""
    series = [group for group in along(rows, *keys) if len(group) > 1]
    named = {}
    for first, group in ((group[0], group) for group in series):
        peers = [other[0].identity for other in series if other[0].variant == first.variant]
        shown = telling_apart([{k: v for k, v in identity.items() if k not in keys} for identity in peers])
        shown += [key for key in first.departures if key not in (*shown, *keys)]
        name = f"{first.variant} {as_overrides(first.identity, shown)}".strip()
        named[label_of(name, first.variant, first.first("label"))] = group
    return named


@dataclass(frozen=True)
class Difference:
    a: RowView
    b: RowView
    family: int | None = None  # for a primary contrast, how many contrasts share the error rate

    @property
    def label(self) -> str:
        return f"{self.a.label} − {self.b.label}"

    @property
    def mixes_tokens(self) -> bool | None:
        return self.a.mixes_tokens

    @property
    def primary(self) -> bool:
        return self.family is not None

    @cached_property
    def obstacle(self) -> str:
        return (
            why_not_compared([self.a, self.b]) if self.a is not self.b and len(self.a.ended) * len(self.b.ended) else ""
        )

    @cached_property
    def contrast(self) -> Contrast | None:
        if self.a is self.b or self.obstacle or not (self.a.by_seed and self.b.by_seed):
            return None
        return contrast(self.a.by_seed.values(), self.b.by_seed.values(), self.family or 1)

    @property
    def untuned(self) -> bool:
        """Whether different layers share a learning rate that was not tuned for each. It may suit only one of them."""
        rows = (self.a, self.b)
        hosts = {(row.identity.get("ffn._target_"), row.identity.get("ffn.host")) for row in rows}
        searches = {row.rate_search for row in rows} - {None}
        return (
            len(hosts) > 1
            and self.a.identity.get(LEARNING_RATE) == self.b.identity.get(LEARNING_RATE)
            and len(searches) < 2
        )


@dataclass(frozen=True, eq=False)
class StudyView:
    """The rows of a study on one split: what one table shows."""

    study: Study
    key: str  # unique, and safe as a file name
    title: str
    rows: Sequence[RowView]
    baseline: RowView | None
    output_dir: Path | None = None  # None for runs that belong to no study
    trials: Sequence[RowView] = ()  # the trials of its search
    of_paper: bool = False  # if false, its tables do not mention the paper
    columns: Sequence[str] = ()  # the columns that the user chose for its first table
    costs: Costs | None = None  # if the user asked for them
    all_sizes: Sequence[RowView] = ()  # in one of the studies that differ only in the model: the rows of them all
    has_only_shared_runs: bool = False  # its only runs are those of another study that is further along
    # The primary contrasts of every study in the folder, by the hashes of their rows: studies share runs.
    families: Mapping[frozenset[str], int] = field(default_factory=dict)

    @property
    def unplanned(self) -> bool:
        return self.output_dir is None

    @property
    def is_leaderboard(self) -> bool:
        """Whether these are the test runs of a task's leaderboard, without overrides."""
        return self.key in leaderboard.STUDIES.values() and self.split == "test"

    @property
    def command(self) -> str | None:
        """The command that trains the study's missing runs."""
        return f"{self.study.command} {quote(output_override(self.output_dir))}" if self.output_dir else None

    @property
    def started(self) -> bool:
        return not self.has_only_shared_runs and any(len(row.runs) for row in self.rows)

    @property
    def split(self) -> str:
        return self.rows[0].split

    @property
    def metric(self) -> Metric:
        return self.rows[0].metric

    @property
    def partial(self) -> bool:
        return any(row.partial for row in self.rows)

    @property
    def flaws(self) -> list[str]:
        """Warnings for every title, since a table or figure may be shown without its notes."""
        leaked = max(row.leaked for row in self.rows)
        flaws = ["partial data"] * self.partial + [
            f"{leaked:,} leaked {self.split_name} {self.metric.examples}"
        ] * bool(leaked)
        return flaws + [OLD_ORDER] * any(row.has_old_order for row in self.rows)

    @property
    def split_name(self) -> str:
        return SPLIT_NAMES[self.split]

    @property
    def has_frozen_weights(self) -> bool:
        return any(row.first("trainable_params") != row.first("params") for row in self.rows)

    @property
    def at_paper_size(self) -> bool:
        return self.study.paper_protocol and self.split == "test" and not self.partial

    @property
    def scope(self) -> str:
        if not self.of_paper:
            return ""
        if self.at_paper_size:
            return "at the paper's size"
        return "outside any study" if self.unplanned else "not the paper's protocol"

    @property
    def searched(self) -> set[str]:
        return {key for row in self.rows if row.setting for key in as_point(row.setting)}

    @property
    def has_tuned_rate(self) -> bool:
        return any(row.rate_search for row in self.rows)

    @property
    def protocol(self) -> str:
        """Describe the settings that the rows share, except tuned ones, and the numbers of examples if they agree."""
        counts = {(row.first("data.train"), row.first("data.evaluated")) for row in self.rows if len(row.ended)}
        common = shared([protocol_of(row.identity) for row in self.rows])
        identity = {key: value for key, value in common.items() if key not in self.searched}
        sizes = ""
        if len(counts) == 1:
            train, evaluated = counts.pop()
            sizes = f"; {train:,} training and {evaluated:,} {self.split_name} {self.metric.examples}"
            identity = as_used(identity, train)
        trials = "the search's trials on " * all(row.trial_of for row in self.rows)
        return trials + (describe(identity, self.study.overrides) or "see the rows") + sizes

    def difference(self, a: RowView, b: RowView) -> Difference:
        """Every table and figure gets a − b from here, so that it has the same interval everywhere."""
        return Difference(a, b, self.families.get(frozenset((a.hash, b.hash))))

    @cached_property
    def contrasts(self) -> list[Difference]:
        """The contrasts that the study's file lists."""
        rows = {row.name: row for row in self.rows}
        return [self.difference(rows[a], rows[b]) for a, b in self.study.contrasts if a in rows and b in rows]

    def to_baseline(self, row: RowView) -> Difference:
        """The difference has no value for the baseline itself, or if the study has no baseline."""
        return self.difference(row, self.baseline or row)

    @cached_property
    def differences(self) -> list[Difference]:
        """All differences that have a value: first the contrasts, then each other row against the baseline."""
        listed = [{each.a, each.b} for each in self.contrasts]
        others = [each for each in map(self.to_baseline, self.rows) if {each.a, each.b} not in listed]
        return [each for each in (*self.contrasts, *others) if each.contrast]

    def label_of(self, name: str) -> str:
        """The label of the row of that name, also while it has only trials."""
        for row in (*self.rows, *self.trials):
            if row.name == name:
                return row.label
        if given := next((row.label for row in self.study.rows if row.name == name), None):
            return given
        trial = next((row for row in self.trials if row.trial_of == name), None)
        return label_of(name, trial.variant, trial.first("label")) if trial else name

    def ended(self, name: str) -> RowView | None:
        """The row of that name, once one of its runs has ended."""
        return next((row for row in self.rows if row.name == name and len(row.ended)), None)

    def find(self, name: str) -> RowView | None:
        """Find the row of that name, or else the row of that variant with the fewest changed settings."""
        rows = [row for row in self.rows if name in (row.name, row.label)] or [
            r for r in self.rows if r.variant == name
        ]
        return min(rows, key=lambda row: len(row.departures), default=None)
