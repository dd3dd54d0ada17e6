"""AFBO's two sparse maps from the model's width d to the hidden width H."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _require_multiple(what: str, size: int, multiple: int, groups: str) -> None:
    if multiple < 1 or size % multiple:
        raise ValueError(f"With {groups}, the {what} must be a multiple of {multiple}, not {size}.")


class GroupedMap(nn.Module):
    """This is not an `nn.Linear`, because tools such as LoRA would take its weight for the matrix of the whole map."""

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

    `weight` stacks the G linears: [H/G, d/G]. The order of the G² outputs matters, because AFBO multiplies channel i
    by channel i of OCCM. `by_linear` is the order that AFBO's authors drew. In the order `by_chunk`, the second and
    the fourth quarter of x never meet in a product.
    """

    # Only the order `by_linear` has this buffer, so a `state_dict` shows which order its weights were trained in.
    by_linear: Tensor | None

    def __init__(self, width: int, hidden: int, groups: int, bias: bool, order: str = "by_linear") -> None:
        _require_multiple("width", width, groups, f"gccm_groups={groups}")
        _require_multiple("hidden width", hidden, groups**2, f"gccm_groups={groups}")
        super().__init__(width // groups, hidden // groups, groups, bias)
        self.set_order(order)
        self.register_load_state_dict_pre_hook(_refuse_other_order)

    @property
    def order(self) -> str:
        return "by_chunk" if self.by_linear is None else "by_linear"

    def set_order(self, order: str) -> None:
        if order not in ("by_linear", "by_chunk"):
            raise ValueError(f"gccm_order must be 'by_linear' or 'by_chunk', not {order!r}.")
        self.register_buffer("by_linear", self.weight.new_ones(1, dtype=torch.uint8) if order == "by_linear" else None)

    def forward(self, x: Tensor) -> Tensor:
        return self._ordered(F.linear(x.unflatten(-1, (self.groups, -1)), self.weight, self.bias))

    def dense_weight(self) -> Tensor:
        """The same map as one matrix, [H, d]."""
        own = torch.eye(self.groups, dtype=self.weight.dtype, device=self.weight.device)[:, None, :, None]
        return self._ordered((own * self.weight.T[:, None]).flatten(0, 1)).T

    def dense_bias(self) -> Tensor | None:
        """The bias of each output, [H]."""
        return None if self.bias is None else self._ordered(self.bias.expand(self.groups, -1))

    def _ordered(self, y: Tensor) -> Tensor:
        """[..., chunk, H/G] -> [..., H]"""
        if self.by_linear is None:
            return y.flatten(-2)
        return y.unflatten(-1, (self.groups, -1)).transpose(-3, -2).flatten(-3)


def _refuse_other_order(gccm: GCCM, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """Refuse weights of the other order, also under `strict=False`, where a missing key would pass."""
    if f"{prefix}weight" in state:
        stored = "by_linear" if f"{prefix}by_linear" in state else "by_chunk"
        if stored != gccm.order:
            raise RuntimeError(
                f"These weights were trained with gccm_order='{stored}', and would give wrong outputs in this layer, "
                f"which has '{gccm.order}'. Build the layer with gccm_order='{stored}'."
            )
