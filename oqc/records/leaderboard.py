"""The results of tuned layers as one small table. That of the study `leaderboard` ships with the package."""

from oqc.files import bundled
from oqc.records.code import Probes
from oqc.records.result import FORMAT_VERSION, Percent, Stored
from oqc.records.search import Search

STUDY = "leaderboard"
SHIPPED = bundled(f"results/tables/{STUDY}.json")


class Entry(Stored):
    """A layer that has been tuned, and whose runs have all ended."""

    name: str
    variant: str
    setting: str  # that the search chose
    at_edge: bool
    old_order: bool = False  # of GCCM
    top1: dict[int, Percent | None]  # by seed; None where the run diverged
    leaked: int = 0  # test images that are also training images
    params: int
    hidden: int | None
    macs: int
    setups: list[str]  # the machines and precisions of its runs
    # What must be the same today for the figures to stand.
    hash: str
    data: str
    probes: Probes

    @property
    def finished(self) -> dict[int, float]:
        return {seed: top1 for seed, top1 in self.top1.items() if top1 is not None}


class Leaderboard(Stored):
    format_version: int = FORMAT_VERSION
    note: str = ""
    search: Search | None
    entries: list[Entry]
