"""A search for each row's best settings: what it tries, and when it has found them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, model_validator

from oqc.config.section import Section, Seed
from oqc.records.metric import METRICS

_METRICS = {metric.name: metric for metric in METRICS.values()}

Seeds = Annotated[list[Seed], Field(min_length=1)]
Value = bool | int | float | str
Point = dict[str, Value]
Criterion = str  # what a search goes by: "loss", or the name of a metric
Scores = Mapping[str, float]  # by setting, in the order of the trials. The lowest is the best


class Search(Section):
    """A row tries the grid on a validation split, and is tested with its best point."""

    grid: dict[str, Annotated[list[Value], Field(min_length=2)]] = Field(min_length=1)
    extend: int = Field(default=3, ge=0, le=1000)  # the most steps beyond each end of the grid
    not_extended: list[str] = Field(default_factory=list)  # keys for which only the grid's values are tried
    length: float = Field(default=1.0, gt=0, le=1)  # a trial's share of the epochs
    # A trial is not shortened below this. After a few dozen steps, the loss cannot tell learning rates apart.
    least_steps: int = Field(default=500, ge=0)
    holdout: float = Field(default=0.1, gt=0, lt=1)
    seeds: Seeds = Field(default_factory=lambda: [0])

    @model_validator(mode="before")
    @classmethod
    def _one_key_is_a_grid(cls, given: Any) -> Any:
        if isinstance(given, dict) and "grid" not in given and {"key", "values"} <= given.keys():
            others = {name: value for name, value in given.items() if name not in ("key", "values")}
            return others | {"grid": {str(given["key"]): given["values"]}}
        return given

    def on_top_of(self, shared: "Search | None") -> "Search":
        """A row's own search adds its keys to the study's grid, and takes from it what it does not set itself."""
        if shared is None:
            return self
        joined = {"grid": shared.grid | self.grid, "not_extended": [*shared.not_extended, *self.not_extended]}
        return shared.model_copy(update=self.model_dump(exclude_unset=True) | joined)


def as_setting(point: Point) -> str:
    return " ".join(f"{key}={value}" for key, value in point.items())


def as_point(setting: str) -> Point:
    pairs = (part.split("=", 1) for part in re.split(r" (?=[\w.+/]+=)", setting))
    return {
        key: json.loads(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else text
        for key, text in pairs
    }


def score(values: Sequence[float | None], criterion: Criterion) -> float:
    """The score of a trial, from the criterion's value on each seed. None stands for a run that diverged."""
    if metric := _METRICS.get(criterion):
        worst = metric.bounds[0 if metric.higher_is_better else 1]
        return -metric.sign * fmean(worst if value is None else value for value in values)
    return fmean(math.inf if value is None else value for value in values)


def best(scores: Scores) -> str:
    """Return the setting with the lowest score. Among equal scores, the first wins."""
    return min(scores, key=scores.__getitem__)


def line(scores: Scores, key: str, centre: Point) -> dict[Any, float]:
    """Return the score at each value of `key`, with all other keys as in `centre`."""
    points = {setting: as_point(setting) for setting in scores}
    return {point[key]: scores[setting] for setting, point in points.items() if point | {key: centre[key]} == centre}


def unexplored_sides(scores: Scores) -> Iterator[tuple[str, int]]:
    """Yield each numeric key and direction, −1 or +1, in which no trial is worse than the best setting."""
    lowest, points = min(scores.values()), list(map(as_point, scores))
    for key, centre in (chosen := as_point(best(scores))).items():
        values = {point[key] for point in points}
        if len(values) > 1 and not any(isinstance(value, str) for value in values):
            worse = [value for value, found in line(scores, key, chosen).items() if found > lowest]
            yield from ((key, side) for side in (-1, 1) if not any((value - centre) * side > 0 for value in worse))
