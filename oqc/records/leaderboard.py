"""The results of tuned layers as one small table. Each task's leaderboard ships with the package."""

from oqc.files import bundled
from oqc.records.code import Probes
from oqc.records.result import FORMAT_VERSION, Stored
from oqc.records.search import Criterion, Search

# By task.
STUDIES = {"images": "leaderboard", "text": "leaderboard_text"}
SHIPPED = {task: bundled(f"results/tables/{study}.json") for task, study in STUDIES.items()}


class Entry(Stored):
    """A layer that has been tuned, and whose runs have all ended."""

    name: str
    label: str
    variant: str
    mixes_tokens: bool | None
    init: str | None  # `ffn.init`, or None for the layer's own initialization
    trials: int
    setting: str  # the values that the search chose
    at_edge: bool
    picked_by: Criterion = "loss"
    old_order: bool = False  # whether its AFBO has the old GCCM order
    by_seed: dict[int, float | None]  # the metric; None where the run diverged
    leaked: int = 0  # test examples that are also training examples
    params: int
    hidden: int | None
    macs: int
    setups: list[str]  # the machines and precisions of its runs
    # These must be the same today, or the figures do not apply.
    hash: str
    data: str
    probes: Probes

    @property
    def diverged(self) -> bool:
        return None in self.by_seed.values()

    @property
    def finished(self) -> dict[int, float]:
        return {seed: value for seed, value in self.by_seed.items() if value is not None}


class Leaderboard(Stored):
    format_version: int = FORMAT_VERSION
    note: str = ""
    search: Search | None
    entries: list[Entry]
