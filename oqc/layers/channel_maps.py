"""AFBO's two sparse maps from the model's width d to the hidden width H."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _require_multiple(what: str, size: int, multiple: int, groups: str) -> None:
    if multiple < 1 or size % multiple:
        raise ValueError(f"With {groups}, the {what} must be a multiple of {multiple}, not {size}.")


class GroupedMap(nn.Module):
    """No `nn.Linear`, since tools such as LoRA would take its weight for the matrix of the whole map."""

    def __init__(self, inputs: int, outputs: int, groups: int, bias: bool) -> None:
        super().__init__()
        start = nn.Linear(inputs, outputs, bias)
        self.weight, self.bias, self.groups = start.weight, start.bias, groups

    def extra_repr(self) -> str:
        return f"weight={list(self.weight.shape)}, groups={self.groups}"


class OCCM(GroupedMap):
    """Overlapped cycle channel mapping: x is cut into G chunks, and linear i reads chunks i and i+1 (cyclic).

    `weight` stacks the G linears: [H, 2d/G].
    """

    def __init__(self, width: int, hidden: int, groups: int, bias: bool) -> None:
        _require_multiple("width", width, groups, f"occm_groups={groups}")
        _require_multiple("hidden width", hidden, groups, f"occm_groups={groups}")
        super().__init__(2 * width // groups, hidden, groups, bias)

    def forward(self, x: Tensor) -> Tensor:
        chunks = x.unflatten(-1, (self.groups, -1))  # [..., G, d/G]
        pairs = torch.cat([chunks, chunks.roll(-1, dims=-2)], dim=-1)  # [..., G, 2d/G]
        y = torch.einsum("...gi,goi->...go", pairs, self.weight.unflatten(0, (self.groups, -1))).flatten(-2)
        return y if self.bias is None else y + self.bias.to(y.dtype)

    def dense_weight(self) -> Tensor:
        """The same map as one matrix, [H, d]."""
        own = torch.eye(self.groups, dtype=self.weight.dtype, device=self.weight.device)[:, None, :, None]
        first, second = self.weight.unflatten(0, (self.groups, -1, 1)).chunk(2, dim=-1)  # [G, H/G, 1, d/G]
        return (own * first + own.roll(1, dims=2) * second).reshape(len(self.weight), -1)


class GCCM(GroupedMap):
    """Grouped cross channel mapping: x is cut into G chunks, and each of G linears reads every chunk.

    `weight` stacks the G linears: [H/G, d/G]. The outputs are ordered by chunk, then by linear.
    """

    def __init__(self, width: int, hidden: int, groups: int, bias: bool) -> None:
        _require_multiple("width", width, groups, f"gccm_groups={groups}")
        _require_multiple("hidden width", hidden, groups**2, f"gccm_groups={groups}")
        super().__init__(width // groups, hidden // groups, groups, bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.unflatten(-1, (self.groups, -1)), self.weight, self.bias).flatten(-2)

    def dense_weight(self) -> Tensor:
        """The same map as one matrix, [H, d]."""
        own = torch.eye(self.groups, dtype=self.weight.dtype, device=self.weight.device)[:, None, :, None]
        return (own * self.weight[:, None]).reshape(self.groups * len(self.weight), -1)
