"""The afbo host of a compiled run on a CPU.

A run switches it in, as it chooses its precision. So a model of your own never comes to depend on our C++.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.fused import gated_conv_cpu
from oqc.layers.fused.afbo import has_plain_parts, kernel_filters
from oqc.layers.grid import TokenGrid
from oqc.layers.hosts import AFBO


class KernelAFBO(AFBO):
    """On a CPU arithmetic is the cost, so the maps stay grouped. The kernel reads their outputs without a copy."""

    def forward(self, x: Tensor, grid: TokenGrid | None = None) -> Tensor:
        # Evaluation is eager, and must give what the saved weights give.
        if grid is None or grid.prefix or not torch.compiler.is_compiling():
            return super().forward(x, grid)
        occm, gccm, pixels = self.occm, self.gccm, (len(x), grid.height, grid.width)
        chunks = x.flatten(0, 1).chunk(occm.groups, dim=-1)
        pairs = torch.stack([torch.cat([chunks[i], chunks[(i + 1) % occm.groups]], -1) for i in range(occm.groups)])
        gate = torch.bmm(pairs, occm.weight.unflatten(0, (occm.groups, -1)).mT).unflatten(1, pixels)
        value = F.linear(x.unflatten(-1, (gccm.groups, -1)), gccm.weight).reshape(*pixels, -1)
        filters = torch.stack([kernel_filters(self.occm_conv, occm).T, kernel_filters(self.gccm_conv, gccm).T])
        return gated_conv_cpu.gated_conv_cpu(gate, value, filters.float()).flatten(1, 2)


def is_covered(host: nn.Module) -> bool:
    """Whether `KernelAFBO` can stand in for this host."""
    if type(host) is not AFBO or not hasattr(host, "occm_conv") or not has_plain_parts(host):
        return False
    return host.occm_conv.kernel_size == (3, 3) and type(host.activation) is nn.SiLU
