"""The processes that share one run under torchrun. With a single process, nothing here communicates."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from oqc.errors import OQCError

T = TypeVar("T")


def is_shared() -> bool:
    """Whether this process is one of several that train each run together."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def is_leader() -> bool:
    """Whether this process is the one that writes and reports. Known before the ranks have met."""
    return not is_shared() or os.environ["RANK"] == "0"


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Ranks":
        if not is_shared():
            return cls()
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
            atexit.register(dist.destroy_process_group)
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, the only one that writes."""
        return self.index == 0

    def share(self, count: int) -> slice:
        """This rank's part of `count` items. The parts cover each item once."""
        return slice(count * self.index // self.size, count * (self.index + 1) // self.size)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def max(self, value: int) -> int:
        values = torch.tensor(value)
        if self.size > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return int(values)

    def from_leader(self, value: T) -> T:
        box: list[Any] = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def leader_decides(self, decide: Callable[[], T]) -> T:
        """Call `decide` on rank 0 and share its result or error, so that no rank trains while another skips."""
        decision: Any = None
        if self.leads:
            try:
                decision = decide()
            except OQCError as error:
                self.from_leader(error)
                raise
        decision = self.from_leader(decision)
        if isinstance(decision, OQCError):
            raise decision
        return decision
