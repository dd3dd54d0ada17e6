"""Parameters and multiply-adds, counted on the modules themselves."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from oqc.layers.feed_forward import FeedForward


def count_parameters(module: nn.Module, *, trainable: bool = False) -> int:
    return sum(p.numel() for p in module.parameters() if p.requires_grad or not trainable)


def count_macs(model: nn.Module, image_size: int) -> int:
    """For one image."""
    return count_macs_at(model, 1, 3, image_size, image_size)


def count_macs_at(module: nn.Module, *shape: int) -> int:
    """Multiply-adds of the matrix products and convolutions on an input of `shape`, as the direct form defines them."""
    module = deepcopy(module).cpu().eval().requires_grad_(False)
    for part in module.modules():
        if isinstance(part, FeedForward):
            part.factored = False
    # Not zeros, which a router would send all one way.
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    # The counter does not see inside the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(x)
    return counter.get_total_flops() // 2
