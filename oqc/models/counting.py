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
    """Multiply-adds of the matrix products and convolutions for one image, as the direct form defines them."""
    model = deepcopy(model).cpu().eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, FeedForward):
            module.factored = False
    # The counter does not see inside the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, image_size, image_size))
    return counter.get_total_flops() // 2
