"""A study resolved to the runs it asks for.

A sweep stores its plan under `studies/` beside the runs. Tables then know what is missing and what to pair,
also where the study came from the user's own configs or was changed on the command line.
"""

import shlex
from pathlib import Path
from typing import Any

from oqc.files import write_atomically
from oqc.records.result import FORMAT_VERSION, Stored, find_stored

PLANS = "studies"


class PlannedRow(Stored):
    name: str
    variant: str
    dataset: str
    hash: str
    identity: dict[str, Any]
    seeds: list[int]
    setting: str | None = None  # in a search: the override that it tries, or that was chosen for it
    trial_of: str | None = None  # the row that it is a holdout trial for


class Plan(Stored):
    format_version: int = FORMAT_VERSION
    name: str  # of the experiment file
    overrides: list[str]  # from the command line, where they change the runs; empty for the study as written
    key: str  # `name`, with a short hash when there are overrides; unique among plans
    description: str
    paper_protocol: bool  # at the paper's size, and not changed by overrides
    baseline: str  # a row's name
    contrasts: list[tuple[str, str]]  # the primary ones: (a, b) is a − b
    rows: list[PlannedRow]

    @property
    def command(self) -> str:
        return shlex.join(["oqc", "sweep", self.name, *self.overrides])

    def write(self, output_dir: Path) -> None:
        write_atomically(output_dir / PLANS / f"{self.key}.json", self.model_dump_json(indent=1) + "\n")


def find_plans(root: Path) -> list[Path]:
    """The stored plans at or below `root`. Read each with `read_stored(path, Plan)`."""
    return find_stored(root, PLANS)
