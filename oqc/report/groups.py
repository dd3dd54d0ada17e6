"""Layers that mix tokens have a head start over those that do not, so tables and figures show the two apart."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from oqc.report.stats import BySeed

# By `mixes_tokens`, in the order in which they are shown.
GROUPS = {True: "layers that mix tokens", False: "layers that do not mix tokens", None: "other layers"}


class Grouped(Protocol):
    @property
    def mixes_tokens(self) -> bool | None: ...


class ScalingPoint(NamedTuple):
    """One layer at one size."""

    label: str
    variant: str
    mixes_tokens: bool | None
    macs: int
    values: BySeed


G = TypeVar("G", bound=Grouped)


def in_groups(rows: Sequence[G]) -> dict[str, list[G]]:
    """The rows by the name of their group. Unless there are both kinds, they form one group without a name."""
    if not {True, False} <= {row.mixes_tokens for row in rows}:
        return {"": list(rows)}
    groups = {name: [row for row in rows if row.mixes_tokens is kind] for kind, name in GROUPS.items()}
    return {name: group for name, group in groups.items() if group}
