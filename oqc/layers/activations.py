"""The activations that torch lacks."""

import torch
from torch import Tensor, nn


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
