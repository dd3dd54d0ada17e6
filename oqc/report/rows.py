"""A row: the runs that differ in the seed alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from oqc.records.folder import RunFolder
from oqc.records.result import Result
from oqc.report.paper import AXES, departures
from oqc.report.stats import Estimate

BySeed = dict[int, float]


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    place: str  # below the folder of runs
    hash: str
    seed: int
    state: str  # finished, diverged, failed, damaged or unfinished
    result: Result | None = None
    copies: tuple[str, ...] = ()  # the places of other results for this seed, which do not count


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    variant: str
    dataset: str
    hash: str
    identity: Mapping[str, Any]
    runs: Mapping[int, Run]  # by seed, in order
    planned: Sequence[int] = field(default_factory=list)

    @cached_property
    def results(self) -> list[Result]:
        """Diverged ones too: they still tell the model's size and what it was trained on."""
        return [run.result for run in self.runs.values() if run.result]

    @cached_property
    def finished(self) -> list[Result]:
        return [result for result in self.results if result.status == "finished"]

    @cached_property
    def top1(self) -> BySeed:
        return {result.seed: result.top1 for result in self.finished if result.top1 is not None}

    @property
    def split(self) -> str:
        return "holdout" if self.identity.get("holdout") else "test"

    @property
    def partial(self) -> bool:
        return any(result.data.partial for result in self.results)

    @property
    def awaits_seeds(self) -> bool:
        return len(self.results) < len(self.planned)

    @cached_property
    def departures(self) -> dict[str, Any]:
        return departures(self.variant, self.identity)

    def is_plain(self, *but: str) -> bool:
        """Whether this is one of the named variants as it is defined, apart from the keys in `but`."""
        return self.variant in AXES and set(self.departures) <= set(but)

    def seeds(self, state: str) -> list[int]:
        if state == "missing":
            return [seed for seed in self.planned if seed not in self.runs]
        return [seed for seed, run in self.runs.items() if run.state == state]

    def layers(self, *path: str) -> dict[int, list[float]]:
        """An analysis by seed, a value a layer. Runs that have no numbers for it are left out."""
        found = {}
        for result in self.finished:
            value: Any = result.analyses
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            values = value if isinstance(value, list) else [value]
            if values and all(map(is_number, values)):
                found[result.seed] = values
        return found

    def measure(self, *path: str) -> BySeed:
        """An analysis by seed, averaged over the layers."""
        return {seed: math.fsum(values) / len(values) for seed, values in self.layers(*path).items()}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def differences(a: BySeed, b: BySeed) -> BySeed:
    """a − b on the seeds that both have."""
    return {seed: a[seed] - b[seed] for seed in sorted(a.keys() & b.keys())}


def estimate(values: BySeed, family: int = 1) -> Estimate | None:
    return Estimate(tuple(values.values()), family) if values else None
