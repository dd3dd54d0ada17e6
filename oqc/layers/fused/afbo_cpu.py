"""The afbo host of a compiled run on a CPU.

A run switches it in, as it chooses its precision. So a model of your own never comes to depend on our C++.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import gated_conv_cpu
from oqc.layers.fused.afbo import _filters, _is_plain
from oqc.layers.grid import TokenGrid
from oqc.layers.hosts import AFBO


class KernelAFBO(AFBO):
    """Arithmetic counts here, so the maps stay sparse. The kernel reads their products as they lie."""

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        # Evaluation is eager, and must give what the saved weights give.
        if grid is None or grid.prefix or not torch.compiler.is_compiling():
            return super().forward(x, grid)
        occm, gccm, pixels = self.occm, self.gccm, (len(x), grid.height, grid.width)
        chunks = x.flatten(0, 1).chunk(occm.groups, dim=-1)
        pairs = torch.stack([torch.cat([chunks[i], chunks[(i + 1) % occm.groups]], -1) for i in range(occm.groups)])
        gate = torch.bmm(pairs, occm.weight.unflatten(0, (occm.groups, -1)).mT).unflatten(1, pixels)
        value = F.linear(x.unflatten(-1, (gccm.groups, -1)), gccm.weight).reshape(*pixels, -1)
        filters = torch.stack([_filters(self.occm_conv, occm).T, _filters(self.gccm_conv, gccm).T])
        return gated_conv_cpu.gated_conv_cpu(gate, value, filters.float()).flatten(1, 2)


def use_cpu_kernel(model: nn.Module, dtype: torch.dtype) -> None:
    """In every layer that the kernel covers, for a model that computes in `dtype`. The weights stay as they are."""
    for layer in model.modules():
        if isinstance(layer, FeedForward) and _is_covered(layer) and gated_conv_cpu.is_available(dtype):
            layer.host.__class__ = KernelAFBO


def _is_covered(layer: FeedForward) -> bool:
    host = layer.host
    if not (layer.factored and layer.spatial and type(host) is AFBO and _is_plain(host)):
        return False
    return not layer.prefix_tokens and host.occm_conv.kernel_size == (3, 3) and type(host.activation) is nn.SiLU
