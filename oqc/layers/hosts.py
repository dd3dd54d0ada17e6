"""The main branch of a feed-forward layer: x [..., d] -> b [..., H].

Each `conv` is a depthwise convolution over the token grid, or a causal one along a text. A text has no `grid`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from oqc.layers.activations import XIELU, PolyNorm, SquaredReLU, StarReLU
from oqc.layers.causal import CausalConv
from oqc.layers.channel_maps import GCCM, OCCM
from oqc.layers.geometry import float32_or_wider
from oqc.layers.grid import TokenGrid, convolve

MakeConv = Callable[[], Any]  # gives a Conv2d, or a CausalConv


class MLP(nn.Module):
    """b = act(W₁x)"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.up(x))


class GLU(nn.Module):
    """b = act(W₁x) ⊙ W₂x"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias)
        self.value = nn.Linear(width, hidden, bias)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.gate(x)) * self.value(x)


class GRN(nn.Module):
    """b = a + γ ⊙ a ⊙ n + β, with a = act(W₁x) and n each channel's norm over the tokens, relative to their mean."""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias)
        self.activation = activation
        self.scale, self.shift = nn.Parameter(torch.zeros(hidden)), nn.Parameter(torch.zeros(hidden))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.scale)
        nn.init.zeros_(self.shift)

    def forward(self, x: Tensor, grid: TokenGrid) -> Tensor:
        """`grid` only confirms that x is an image. In a text, the norms would show each token its future."""
        a = self.activation(self.up(x))
        norms = torch.linalg.vector_norm(float32_or_wider(a), dim=1, keepdim=True)
        n = norms / (norms.mean(-1, keepdim=True) + 1e-6)
        return (a * (1 + self.scale * n) + self.shift).to(a.dtype)


class MixFFN(nn.Module):
    """b = act(conv(W₁x))"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool, conv: MakeConv) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias)
        self.conv = conv()
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None) -> Tensor:
        return self.activation(convolve(self.conv, self.up(x), grid))


class ConvGLU(nn.Module):
    """b = act(conv(W₁x)) ⊙ W₂x"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool, conv: MakeConv) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias)
        self.value = nn.Linear(width, hidden, bias)
        self.conv = conv()
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None) -> Tensor:
        return self.activation(convolve(self.conv, self.gate(x), grid)) * self.value(x)


class Canon(GLU):
    """b = act(u + conv(u)) ⊙ (v + conv(v)), with u = W₁x and v = W₂x. The convolutions have 4 taps and no bias."""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__(width, hidden, activation, bias)
        self.gate_conv, self.value_conv = CausalConv(hidden, 4, bias=False), CausalConv(hidden, 4, bias=False)

    def reset_parameters(self) -> None:
        """Its authors keep PyTorch's initialization of the convolutions."""
        self.gate_conv.reset_parameters()
        self.value_conv.reset_parameters()

    def forward(self, x: Tensor, grid: None = None) -> Tensor:
        u, v = self.gate(x), self.value(x)
        return self.activation(u + self.gate_conv(u)) * (v + self.value_conv(v))


class AFBO(nn.Module):
    """b = act(conv₁(OCCM(x))) ⊙ conv₂(GCCM(x)). Without `conv`, it has no convolutions."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: nn.Module,
        bias: bool,
        conv: MakeConv | None = None,
        *,
        occm_groups: int,
        gccm_groups: int,
        gccm_order: str,
    ) -> None:
        super().__init__()
        self.occm = OCCM(width, hidden, occm_groups, bias)
        self.gccm = GCCM(width, hidden, gccm_groups, bias, gccm_order)
        if conv is not None:
            self.occm_conv = conv()
            self.gccm_conv = conv()
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        gate, value = self.occm(x), self.gccm(x)
        if hasattr(self, "occm_conv"):
            gate, value = convolve(self.occm_conv, gate, grid), convolve(self.gccm_conv, value, grid)
        return self.activation(gate) * value


ACTIVATIONS: dict[str, type[nn.Module]] = {
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "relu2": SquaredReLU,
    "starrelu": StarReLU,
    "xielu": XIELU,
    "polynorm": PolyNorm,
    "identity": nn.Identity,
}
