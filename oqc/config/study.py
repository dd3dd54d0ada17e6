"""A file of configs/experiment/ -> the runs that it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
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


class StudySpec(Section):
    """The `study` key of an experiment file. The rest of the file is the protocol that all rows share."""

    description: str = ""
    paper_protocol: bool = False
    seeds: Seeds
    rows: Annotated[dict[str, Annotated[RowSpec, BeforeValidator(_long_form)]], Field(min_length=1)]
    baseline: str
    contrasts: list[tuple[str, str]] = Field(default_factory=list, max_length=3)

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


@dataclass(frozen=True)
class Study:
    name: str
    overrides: list[str]
    spec: StudySpec
    rows: list[Row]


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
    rows = [
        Row(row_name, compose_settings([*shared, *row.overrides]), list(seeds) or row.seeds or spec.seeds)
        for row_name, row in spec.rows.items()
    ]
    return Study(name, list(overrides), spec, rows)
