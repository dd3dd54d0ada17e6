"""A study: rows of runs and the comparisons between them. The same type is read from an experiment file, run by a
sweep, stored under `studies/` beside the runs, and shown as a table.
"""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from oqc.config.settings import Settings
from oqc.files import write_atomically
from oqc.records import migrate
from oqc.records.result import FORMAT_VERSION, Stored, Task, find_stored, read_stored
from oqc.records.search import Criterion, Search, Seeds

STUDIES = "studies"


class Row(Stored):
    """One configuration of a study. Its runs differ only in the seed."""

    name: str
    label: str | None = None  # what tables call it, if the user has said
    seeds: Seeds
    task: Task = "images"
    variant: str = ""
    dataset: str = ""
    hash: str = ""
    identity: dict[str, Any] = Field(default_factory=dict)
    setting: str | None = None  # in a search: the overrides that it tries, or that were chosen for it
    trial_of: str | None = None  # the row for which it is a trial on the validation split
    tuned_as: str | None = None  # the row whose search chooses its setting, if not its own
    picked_by: Criterion = "loss"  # how its search chose that setting
    # Never stored. They may hold absolute paths.
    overrides: list[str] = Field(default_factory=list, exclude=True)
    search: Search | None = Field(default=None, exclude=True)  # its own, on top of the study's
    settings: Settings | None = Field(default=None, exclude=True)
    settings_for: Callable[[int], Settings] | None = Field(default=None, exclude=True)  # gives the settings of one seed


class Study(Stored):
    format_version: int = FORMAT_VERSION
    name: str  # of the experiment file
    key: str = ""  # `name`, with a short hash where several studies come from one file; unique in a folder
    overrides: list[str] = Field(default_factory=list)  # from the command line, where they change the runs
    config_dir: str | None = None  # the command line's --config-dir
    compared: list[str] | None = None  # the arguments of `oqc compare` that name its layer, seeds and baselines
    description: str = ""
    paper_protocol: bool = False  # at the paper's size, and not changed by overrides
    rows: list[Row]  # in a search: the trials, and the rows that they have decided
    seeds: Seeds | None = None  # the default for rows that list none
    added_seeds: list[int] = Field(default_factory=list)  # seeds that `seed=` added to every row
    search: Search | None = None
    baseline: str | None = None  # a row's name
    contrasts: list[tuple[str, str]] = Field(default_factory=list)  # by name: (a, b) is a − b
    # By hash, the contrasts that the file named before both rows had a result. None means all of them.
    named_before: list[tuple[str, str]] | None = None
    # Only during a sweep: a tuner for each row of a search, and the rows of the plan that was stored before.
    tuners: list[Any] = Field(default_factory=list, exclude=True)
    earlier_rows: list[Row] = Field(default_factory=list, exclude=True)

    @property
    def command(self) -> str:
        """The command that trains the study's missing runs. It still needs an `output_dir`."""
        config_dir = ["--config-dir", self.config_dir] if self.config_dir else []
        words = ["compare", *self.compared] if self.compared else ["sweep", self.name]
        return shlex.join(["oqc", *words, *self.overrides, *config_dir])

    @property
    def declared(self) -> list[Any]:
        """During a sweep, the rows that its file lists. Those with a search stand here as their tuners."""
        return [*self.tuners, *(row for row in self.rows if not row.setting)]

    def search_of(self, row: Row) -> Search | None:
        """The search that chooses the settings of a row in the study's file."""
        own = next(other for other in self.rows if other.name == (row.tuned_as or row.name)).search
        return own.on_top_of(self.search) if own else self.search

    def hashes(self, a: str, b: str) -> tuple[str, str] | None:
        """Return the hashes of two rows, sorted. The result is None until the search has chosen settings for both."""
        known = {row.name: row.hash for row in self.rows}
        return (min(known[a], known[b]), max(known[a], known[b])) if a in known and b in known else None

    def is_primary(self, a: str, b: str) -> bool:
        """Whether the study listed this contrast before both rows had a result."""
        listed = (a, b) in self.contrasts or (b, a) in self.contrasts
        return listed and (self.named_before is None or self.hashes(a, b) in self.named_before)

    @property
    def family(self) -> int:
        """How many intervals share the error rate. Dropping a contrast after its runs narrows none of the others."""
        dropped = set(self.named_before or []) - {self.hashes(a, b) for a, b in self.contrasts}
        return max(1, len(self.contrasts) + len(dropped))

    def write(self, output_dir: Path) -> None:
        write_atomically(output_dir / STUDIES / f"{self.key}.json", self.model_dump_json(indent=1) + "\n")


def find_studies(root: Path) -> list[Path]:
    """The stored studies at or below `root`."""
    return find_stored(root, STUDIES)


def read_plan(path: Path) -> Study:
    return read_stored(path, Study, migrate.study)
