"""The activations that torch lacks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.geometry import float32_or_wider, rms


class SquaredReLU(nn.Module):
    """ReLU(z)²"""

    def forward(self, z: Tensor) -> Tensor:
        positive = z.relu()
        return positive * positive  # autocast would widen a power to float32


class StarReLU(SquaredReLU):
    """s·ReLU(z)² + t, with learned scalars"""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.empty(1)), nn.Parameter(torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.scale)
        nn.init.zeros_(self.bias)

    def forward(self, z: Tensor) -> Tensor:
        return (self.scale * super().forward(z) + self.bias).to(z.dtype)


class XIELU(nn.Module):
    """αₚz² + z/2 for z > 0, else αₙ(exp z − 1 − z) + z/2, with learned αₚ = softplus(p) and αₙ = ½ + softplus(n)"""

    def __init__(self) -> None:
        super().__init__()
        self.positive, self.negative = nn.Parameter(torch.empty(1)), nn.Parameter(torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Both α start at 0.8."""
        nn.init.constant_(self.positive, math.log(math.expm1(0.8)))
        nn.init.constant_(self.negative, math.log(math.expm1(0.8 - 0.5)))

    def forward(self, z: Tensor) -> Tensor:
        wide = float32_or_wider(z)
        above, below = wide.clamp(min=0), wide.clamp(max=0)
        bend = below.exp() - 1 - below  # on a CPU, expm1 would take most of a training step
        curve = F.softplus(self.positive) * above * above + (0.5 + F.softplus(self.negative)) * bend
        return (curve + 0.5 * wide).to(z.dtype)


class PolyNorm(nn.Module):
    """w₁·rms(z) + w₂·rms(z²) + w₃·rms(z³) + c, over the channels, with learned scalars"""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(3)), nn.Parameter(torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.weight, 1 / 3)
        nn.init.zeros_(self.bias)

    def forward(self, z: Tensor) -> Tensor:
        wide = float32_or_wider(z)
        terms = (self.weight[power - 1] * rms(wide**power, 1e-6) for power in (1, 2, 3))
        return sum(terms, self.bias).to(z.dtype)
