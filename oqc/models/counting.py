"""Parameters and multiply-adds, counted on the modules themselves."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from oqc.layers.feed_forward import FeedForward


def count_parameters(module: nn.Module, *, trainable: bool = False) -> int:
    return sum(p.numel() for p in module.parameters() if p.requires_grad or not trainable)


def random_input(*shape: int) -> Tensor:
    """Return fixed noise. Zeros would not do, because a router would send them all to one expert."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def copy_of(module: nn.Module) -> nn.Module:
    """`deepcopy` refuses computed tensors, which a module may hold from its last call."""
    held = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in held if not tensor.is_leaf})


def count_macs(module: nn.Module, x: Tensor) -> int:
    """Multiply-adds of the matrix products and convolutions on `x`, as the direct form defines them."""
    module = copy_of(module).cpu().eval().requires_grad_(False)
    for part in module.modules():
        if isinstance(part, FeedForward):
            part.factored = False
    # The counter does not see inside the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(x)
    return counter.get_total_flops() // 2
