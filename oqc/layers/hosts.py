"""The main branch of a feed-forward layer: x [..., d] -> b [..., H]."""

from torch import Tensor, nn

from oqc.layers.channel_maps import GCCM, OCCM
from oqc.layers.grid import GridConv, TokenGrid

ACTIVATIONS = {"gelu": nn.GELU, "silu": nn.SiLU, "relu": nn.ReLU}


class MLP(nn.Module):
    """b = act(W₁x)"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias)
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        return self.activation(self.up(x))


class SwiGLU(nn.Module):
    """b = act(W₁x) ⊙ W₂x"""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias)
        self.value = nn.Linear(width, hidden, bias)
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        return self.activation(self.gate(x)) * self.value(x)


class AFBO(nn.Module):
    """b = act(SM₁(OCCM(x))) ⊙ SM₂(GCCM(x)), where each SM is a depthwise convolution or absent."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: nn.Module,
        bias: bool,
        *,
        occm_groups: int,
        gccm_groups: int,
        kernel_size: int | None,
    ) -> None:
        super().__init__()
        self.occm = OCCM(width, hidden, occm_groups, bias)
        self.gccm = GCCM(width, hidden, gccm_groups, bias)
        if kernel_size is not None:
            self.occm_conv = GridConv(hidden, kernel_size, bias)
            self.gccm_conv = GridConv(hidden, kernel_size, bias)
        self.activation = activation

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        gate, value = self.occm(x), self.gccm(x)
        if grid is not None:
            gate, value = self.occm_conv(gate, grid), self.gccm_conv(value, grid)
        return self.activation(gate) * value
