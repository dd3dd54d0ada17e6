"""The keys of our own feed-forward layer, reduced to those that shape it.

Two configs that build the same layer must have the same hash. So the rank becomes a number however it was
given, and keys that do not apply, such as the rank of plain AFBO, are left out.
"""

from math import lcm
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from oqc.config.section import Name, Section
from oqc.config.settings import GCCMOrder, Match
from oqc.errors import OQCError
from oqc.layers.catalog import HOSTS, Activation, GateKind, default_rank

TARGET = "oqc.FeedForward"

# The key `host` names the base layer, to which the complement is added.
_HOST_KEYS = {key for host in HOSTS.values() for key in host.options}
_COMPLEMENT_KEYS = {"rank", "feature", "project", "gate", "gate_init", "eps"}


class OwnFFN(Section):
    name: Name
    target: str = Field(alias="_target_")
    label: Name | None = None
    match: Match
    hidden: PositiveInt | None
    host: Literal[tuple(HOSTS)]  # type: ignore[valid-type]
    activation: Activation | None
    spatial: bool
    kernel_size: PositiveInt
    occm_groups: PositiveInt
    gccm_groups: PositiveInt
    gccm_order: GCCMOrder = "by_linear"
    space: Literal["hidden", "rank"] | None
    rank: int | None
    reduction_factor: PositiveInt | None
    feature: Literal["quadratic", "linear"]
    project: bool
    gate: GateKind
    gate_init: float
    eps: PositiveFloat
    factored: bool
    init: Literal["fan_in", "stock"] = "fan_in"

    def effective(self, width: int) -> dict[str, Any]:
        values = self.model_dump(by_alias=True, exclude={"reduction_factor"})
        host = HOSTS[self.host]
        values["activation"] = self.activation or host.activation
        values["match"] = self.hidden is None and self.match
        unused = _HOST_KEYS - set(host.options) | (set() if self.spatial else {"kernel_size"})
        if self.host == "afbo":
            values["multiple"] = lcm(self.occm_groups, self.gccm_groups**2)
        if self.space is None:
            unused |= _COMPLEMENT_KEYS
        else:
            values["rank"] = self._rank(width)
        return {key: value for key, value in values.items() if key not in unused}

    def _rank(self, width: int) -> int:
        if self.rank is not None and self.reduction_factor is not None:
            raise OQCError("Give ffn.rank or ffn.reduction_factor, not both.")
        if self.reduction_factor is not None:
            rank, source = width // self.reduction_factor, f"ffn.reduction_factor={self.reduction_factor}"
        else:
            rank, source = default_rank(width) if self.rank is None else self.rank, "ffn.rank"
        if not 2 <= rank <= width:
            raise OQCError(f"{source} gives rank {rank}. Choose a rank from 2 to the model's width, {width}.")
        return rank
