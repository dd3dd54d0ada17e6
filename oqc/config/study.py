"""A file of configs/experiment/ -> the runs that it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from oqc.config.checking import validated
from oqc.config.compose import compose_settings, compose_values
from oqc.config.overrides import key_of
from oqc.config.settings import Section, Settings
from oqc.errors import OQCError

Seeds = Annotated[list[NonNegativeInt], Field(min_length=1)]


class RowSpec(Section):
    overrides: list[str]
    seeds: Seeds | None = None  # the study's


def _long_form(row: Any) -> Any:
    return {"overrides": row} if isinstance(row, list) else row


class SearchSpec(Section):
    """Every row tries the same values of one key on held-out training images, and is tested with its best."""

    key: str
    values: list[bool | int | float | str] = Field(min_length=2)
    holdout: float = Field(default=0.1, gt=0, lt=1)
    seeds: Seeds = Field(default_factory=lambda: [0])


class StudySpec(Section):
    """The `study` key of an experiment file. The rest of the file is the protocol that all rows share."""

    description: str = ""
    paper_protocol: bool = False
    seeds: Seeds
    rows: Annotated[dict[str, Annotated[RowSpec, BeforeValidator(_long_form)]], Field(min_length=1)]
    baseline: str
    contrasts: list[tuple[str, str]] = Field(default_factory=list, max_length=3)
    search: SearchSpec | None = None

    @model_validator(mode="after")
    def _names_are_rows(self) -> Self:
        for name in [self.baseline, *(name for pair in self.contrasts for name in pair)]:
            if name not in self.rows:
                raise ValueError(f"The study names {name}, which is not among its rows: {', '.join(self.rows)}")
        return self


@dataclass(frozen=True)
class Row:
    name: str
    settings: Settings
    seeds: list[int]
    setting: str | None = None  # in a search: the override that it tries, or that was chosen for it
    trial_of: str | None = None  # the row that it is a holdout trial for


@dataclass(frozen=True)
class Study:
    name: str
    overrides: list[str]
    spec: StudySpec
    rows: list[Row]  # in a search, the trials; `oqc.records.tuning` adds the rows that they decide
    candidates: dict[str, Row] = field(default_factory=dict)  # a trial's name -> the row if that trial wins


def load_study(name: str, overrides: Sequence[str] = (), seeds: Sequence[int] = ()) -> Study:
    """The study `name`, with `overrides` applied to every row, and on `seeds` where given."""
    shared = [f"experiment={name}", *overrides]
    values = compose_values([override for override in shared if not override.startswith(("ffn.", "adapter."))])
    if "study" not in values:
        raise OQCError(f"experiment={name} has no `study` key. docs/sweeps.md shows how to write one.")
    spec = validated(StudySpec, values["study"], "study.")
    varied = {key_of(override) for row in spec.rows.values() for override in row.overrides}
    for key in varied & set(map(key_of, overrides)):
        raise OQCError(f"The rows of {name} set {key} themselves. Pick rows with --rows, or write your own study.")
    search = spec.search
    if search and search.key in varied | set(map(key_of, overrides)):
        raise OQCError(f"{name} searches {search.key}, so neither a row nor an override may set it.")

    study = Study(name, list(overrides), spec, rows=[])
    for row_name, row in spec.rows.items():
        own, row_seeds = [*shared, *row.overrides], list(seeds) or row.seeds or spec.seeds
        if search is None:
            study.rows.append(Row(row_name, compose_settings(own), row_seeds))
            continue
        for setting in dict.fromkeys(f"{search.key}={value}" for value in search.values):
            tested, trial = compose_settings([*own, setting]), f"{row_name} {setting}"
            held_out = tested.model_copy(update={"holdout": search.holdout})
            study.rows.append(Row(trial, held_out, search.seeds, setting, trial_of=row_name))
            study.candidates[trial] = Row(row_name, tested, row_seeds, setting)
    return study
