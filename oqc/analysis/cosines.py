"""How far the complement points along the main branch: where it is projected, and where it is delivered."""

from collections import defaultdict
from math import pi, sqrt
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oqc.analysis.observe import Step


def absolute_cosine(a: Tensor, b: Tensor) -> Tensor:
    """Take |cos| over the last dimension. It is zero for a zero vector."""
    lengths = torch.linalg.vector_norm(a, dim=-1) * torch.linalg.vector_norm(b, dim=-1)
    return torch.linalg.vecdot(a, b).abs() / lengths.clamp(min=torch.finfo(lengths.dtype).tiny)


def chance(dim: int) -> float:
    """The mean absolute cosine of two random directions, as `dim` grows."""
    return sqrt(2 / (pi * dim))


class MeanCosine:
    """A running mean for each layer. The sums stay on the device until they are asked for."""

    def __init__(self) -> None:
        self.sums: dict[int, Tensor] = {}
        self.tokens: dict[int, int] = defaultdict(int)
        self.dim = 0

    def add(self, depth: int, a: Tensor, b: Tensor) -> None:
        cosines = absolute_cosine(a, b)
        self.sums[depth] = self.sums.get(depth, 0) + cosines.sum()
        self.tokens[depth] += cosines.numel()
        self.dim = a.shape[-1]

    def means(self) -> list[float]:
        return [total.item() / self.tokens[depth] for depth, total in sorted(self.sums.items())]


class Overlap:
    """The auxiliary vector against the one it is made orthogonal to, before and after `reject`."""

    def __init__(self) -> None:
        self.before, self.after = MeanCosine(), MeanCosine()

    def add(self, step: Step) -> None:
        before, reference, after, delta, _ = step.trace
        if reference is None:
            # Rank space without P is the same function as hidden space without projection: O·q against b.
            before, reference, after = delta, step.main, delta
        self.before.add(step.depth, before, reference)
        self.after.add(step.depth, after, reference)

    def result(self) -> dict[str, Any]:
        return {"before": self.before.means(), "after": self.after.means(), "chance": chance(self.before.dim)}


class DeliveredOverlap:
    """Δ against b, and W·gΔ against W·b."""

    def __init__(self) -> None:
        self.hidden, self.output = MeanCosine(), MeanCosine()

    def add(self, step: Step) -> None:
        b, delta, weight = step.main, step.trace.delta, step.layer.down.weight
        self.hidden.add(step.depth, delta, b)
        self.output.add(step.depth, F.linear(step.trace.gate * delta, weight), F.linear(b, weight))

    def result(self) -> dict[str, Any]:
        return {
            "hidden": self.hidden.means(),
            "output": self.output.means(),
            "hidden_chance": chance(self.hidden.dim),
            "output_chance": chance(self.output.dim),
        }
