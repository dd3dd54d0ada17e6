"""One line of a benchmark, ready to be timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from oqc.bench.meters import Timed, added_memory
from oqc.records.benchmark import BenchmarkEntry


@dataclass(frozen=True)
class Contender:
    entry: BenchmarkEntry  # complete except for the speeds
    train: Timed | None = None
    inference: Timed | None = None


def warm_up(
    step: Callable[[], object], model: nn.Module, optimizers: Sequence[Optimizer], device: torch.device
) -> int | None:
    """Compile, tune and capture `step`. Returns its peak memory: weights, optimizer state and what a step adds."""
    step()
    model.zero_grad()
    added = added_memory(step, device)
    for _ in range(3 if device.type == "cuda" else 0):
        step()
    states = [value for optimizer in optimizers for state in optimizer.state.values() for value in state.values()]
    held = sum(tensor.nbytes for tensor in [*model.parameters(), *states] if isinstance(tensor, Tensor))
    return None if added is None else held + added
