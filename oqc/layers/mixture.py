"""A mixture of experts. It follows the contract of a user's layer, and nothing treats it specially."""

from typing import Any

import torch
from torch import Tensor, nn

from oqc.layers.feed_forward import FeedForward
from oqc.layers.geometry import float32_or_wider


class MixtureOfExperts(nn.Module):
    """y = Σ wᵢ·MLPᵢ(x) over the `top` experts that a linear router prefers, with w their renormalised softmax.

    No token is dropped. The input is [batch, tokens, width].
    """

    def __init__(
        self, width: int, hidden: int, experts: int = 4, top: int = 2, balance: float = 0.01, init: str = "fan_in"
    ) -> None:
        super().__init__()
        if not (isinstance(top, int) and 1 <= top <= experts):
            raise ValueError(f"top must be a whole number from 1 to experts={experts}, not {top}.")
        if balance < 0:
            raise ValueError(f"balance must be 0 or more, not {balance}.")
        self.top, self.balance = top, balance
        self.router = nn.Linear(width, experts, bias=False)
        nn.init.normal_(self.router.weight, std=0.02)
        self.experts = nn.ModuleList(
            FeedForward(width, hidden, host="mlp", space=None, init=init) for _ in range(experts)
        )

    def forward(self, x: Tensor) -> Tensor:
        probabilities = float32_or_wider(self.router(x)).softmax(-1)  # [batch, tokens, E]
        chosen = torch.zeros_like(probabilities).scatter(-1, probabilities.topk(self.top).indices, 1.0)
        weights = chosen * probabilities
        weights = weights / weights.sum(-1, keepdim=True)
        # For each example, so that it does not matter how a batch is split over passes and devices.
        shares = chosen.mean(-2) / self.top
        self._imbalance = len(self.experts) * (shares * probabilities.mean(-2)).sum(-1).mean()

        if x.device.type != "cpu" or torch.compiler.is_compiling():
            # The same sum with shapes that do not depend on the data, as compiled and CUDA graphs need.
            parts = [weights[..., index, None] * expert(x) for index, expert in enumerate(self.experts)]
            return sum(parts[1:], parts[0]).to(x.dtype)
        tokens, weights = x.flatten(0, -2), weights.flatten(0, -2)
        y = torch.zeros_like(tokens)
        for index, expert in enumerate(self.experts):
            rows = chosen[..., index].flatten().nonzero()[:, 0]
            y.index_add_(0, rows, (weights[rows, index, None] * expert(tokens.index_select(0, rows))).to(y.dtype))
        return y.view_as(x)

    def aux_loss(self) -> Tensor:
        """balance·E·Σ fᵢpᵢ in the last forward pass: fᵢ is expert i's share of the choices, pᵢ its mean probability."""
        return self.balance * self._imbalance

    def __getstate__(self) -> dict[str, Any]:
        """A tensor inside an autograd graph cannot be copied."""
        return {name: value for name, value in super().__getstate__().items() if name != "_imbalance"}
