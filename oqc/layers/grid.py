"""How a sequence of tokens lies on the image, and the convolution that needs to know."""

from typing import NamedTuple

import torch
from torch import Tensor, fx, nn


class TokenGrid(NamedTuple):
    """`prefix` class or register tokens, then `height` rows of `width` patches."""

    height: int
    width: int
    prefix: int


def fit_grid(tokens: int, grid: tuple[int, int] | None, prefix: int | None) -> TokenGrid:
    """Without `prefix` there is at most one prefix token. The grid is never guessed: 16 words are no 4×4 image."""
    if grid is None:
        raise ValueError(
            "This layer mixes the patches of an image, and does not know how they lie. For text, build it with "
            "causal=True or spatial=False. For images, give grid=(height, width), or call oqc.follow_grid(model)."
        )
    height, width = grid
    if (count := tokens - height * width) not in ((0, 1) if prefix is None else (prefix,)):
        raise ValueError(
            f"{tokens} tokens do not fit a {height}×{width} grid with {'0 or 1' if prefix is None else prefix} prefix "
            "tokens. Set grid=(height, width) and prefix_tokens, or spatial=False for a sequence with no grid."
        )
    return TokenGrid(height, width, count)


def grid_conv(channels: int, kernel_size: int, bias: bool) -> nn.Conv2d:
    """A depthwise convolution that keeps the grid's size."""
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd and positive, not {kernel_size}.")
    return nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels, bias=bias)


def convolve(conv: nn.Module, x: Tensor, grid: TokenGrid | None) -> Tensor:
    """[batch, tokens, channels] -> the same. Prefix tokens have no neighbours: each is an image of one pixel."""
    if grid is None:  # a causal convolution
        return conv(x)
    return _on_grid(conv, x, grid)


@fx.wrap  # a traced grid has no size yet
def _on_grid(conv: nn.Module, x: Tensor, grid: TokenGrid) -> Tensor:
    image = x[:, grid.prefix :].unflatten(1, (grid.height, grid.width)).permute(0, 3, 1, 2)
    patches = conv(image).permute(0, 2, 3, 1).flatten(1, 2)
    if not grid.prefix:
        return patches
    prefix = x[:, : grid.prefix]
    return torch.cat([conv(prefix.flatten(0, 1)[..., None, None]).reshape(prefix.shape), patches], dim=1)
