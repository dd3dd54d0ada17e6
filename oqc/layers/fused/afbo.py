"""The afbo host on CUDA, where memory traffic is the cost: one matrix product and one kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.channel_maps import GCCM, OCCM
from oqc.layers.fused import gated_conv
from oqc.layers.grid import GridConv, TokenGrid
from oqc.layers.hosts import AFBO

ALIGNMENT = 32  # channels; one warp's share of a row


def can_fuse(host: AFBO, x: Tensor, grid: TokenGrid) -> bool:
    """Exact types, since the weights are read directly: a subclass or a wrapper would be skipped."""
    parts = (host.occm, host.gccm, host.occm_conv, host.gccm_conv, host.activation)
    return (
        [type(part) for part in parts] == [OCCM, GCCM, GridConv, GridConv, nn.SiLU]
        and host.occm_conv.kernel_size == (3, 3)
        and grid.prefix == 0
        and grid.width <= gated_conv.MAX_COLUMNS
        and x.dtype != torch.float64
        and gated_conv.runs_on(x.device)
        # Not is_exporting(), which in torch 2.11 is also true under torch.compile.
        and not torch.compiler._is_exporting_flag
    )


def fused_afbo(host: AFBO, x: Tensor, grid: TokenGrid) -> Tensor:
    """b, followed by channels of zeros up to a multiple of `ALIGNMENT`."""
    padding = -host.occm.out_features % ALIGNMENT

    def interleave(gate: Tensor, value: Tensor) -> Tensor:
        return F.pad(torch.stack([gate, value], dim=1), (0, 0, 0, 0, 0, padding)).flatten(0, 1)

    weight = interleave(host.occm.dense_weight(), host.gccm.dense_weight())  # [2H, d]
    filters = interleave(_filters(host.occm_conv, host.occm), _filters(host.gccm_conv, host.gccm))  # [2H, 11]
    z = F.linear(x, weight).unflatten(1, (grid.height, grid.width))
    return gated_conv.gated_conv(z, filters.T.contiguous().float()).flatten(1, 2)


def _filters(conv: GridConv, channel_map: OCCM | GCCM) -> Tensor:
    """[H, 11]. The map's bias goes to the kernel too, which saves a pass over z for its gradient."""
    taps = conv.weight.flatten(1)
    if conv.bias is None:
        return F.pad(taps, (0, 2))
    before = channel_map.bias.repeat(len(taps) // len(channel_map.bias))
    return torch.cat([taps, conv.bias[:, None], before[:, None]], dim=1)
