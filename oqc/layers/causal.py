"""The convolution along a text."""

import torch.nn.functional as F
from torch import Tensor, nn


class CausalConv(nn.Conv1d):
    """A depthwise convolution of [batch, tokens, channels] over each token and the `kernel_size` − 1 before it."""

    def __init__(self, channels: int, kernel_size: int, bias: bool) -> None:
        super().__init__(channels, channels, kernel_size, groups=channels, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        # A sum of shifted copies needs no transposing, and the compiler fuses it with its neighbours.
        taps, tokens = self.weight[:, 0].T.contiguous(), x.shape[1]
        padded = F.pad(x, (0, 0, len(taps) - 1, 0))
        y = taps[-1] * x if self.bias is None else taps[-1] * x + self.bias
        for shift in range(len(taps) - 1):
            y = y + taps[shift] * padded[:, shift : shift + tokens]
        return y.to(x.dtype)
