"""Chooses the fastest way to compute the afbo host."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.channel_maps import GCCM, OCCM
from oqc.layers.fused import gated_conv
from oqc.layers.fused.depthwise_conv import depthwise_conv
from oqc.layers.grid import GridConv, TokenGrid
from oqc.layers.hosts import AFBO

ALIGNMENT = 32  # channels; one warp's share of a row


def fast_afbo(host: AFBO, x: Tensor, grid: TokenGrid) -> Tensor:
    """b, perhaps followed by channels of zeros."""
    exporting = torch.compiler._is_exporting_flag  # in torch 2.11, is_exporting() is also true under torch.compile
    if grid.prefix or x.dtype == torch.float64 or exporting or not has_plain_parts(host):
        return host(x, grid)
    fits_kernel = host.occm_conv.kernel_size == (3, 3) and grid.width <= gated_conv.MAX_COLUMNS
    if fits_kernel and type(host.activation) is nn.SiLU and gated_conv.runs_on(x.device):
        return _with_kernel(host, x, grid)
    if x.device.type == "cpu" and torch.compiler.is_compiling():
        gate = _convolve(host.occm_conv, host.occm(x), grid)
        return host.activation(gate) * _convolve(host.gccm_conv, host.gccm(x), grid)
    return host(x, grid)


def has_plain_parts(host: AFBO) -> bool:
    """Exact types, since the weights are read directly: a subclass or a wrapper would be skipped."""
    parts = (host.occm, host.gccm, host.occm_conv, host.gccm_conv)
    return [type(part) for part in parts] == [OCCM, GCCM, GridConv, GridConv]


def _convolve(conv: GridConv, z: Tensor, grid: TokenGrid) -> Tensor:
    images = z.unflatten(1, (grid.height, grid.width))
    bias = None if conv.bias is None else conv.bias.to(z.dtype)
    return depthwise_conv(images, conv.weight.to(z.dtype), bias).flatten(1, 2)


def _with_kernel(host: AFBO, x: Tensor, grid: TokenGrid) -> Tensor:
    """On CUDA the cost is memory traffic, not arithmetic: one dense, aligned product and one kernel."""
    padding = -host.occm.out_features % ALIGNMENT

    def interleave(gate: Tensor, value: Tensor) -> Tensor:
        return F.pad(torch.stack([gate, value], dim=1), (0, 0, 0, 0, 0, padding)).flatten(0, 1)

    weight = interleave(host.occm.dense_weight(), host.gccm.dense_weight())  # [2H, d]
    gate_filters = kernel_filters(host.occm_conv, host.occm)
    filters = interleave(gate_filters, kernel_filters(host.gccm_conv, host.gccm))  # [2H, 11]
    z = F.linear(x, weight).unflatten(1, (grid.height, grid.width))
    return gated_conv.gated_conv(z, filters.T.contiguous().float()).flatten(1, 2)


def kernel_filters(conv: GridConv, channel_map: OCCM | GCCM) -> Tensor:
    """[H, 11]. The map's bias goes to the kernel too, which saves a pass over z for its gradient."""
    taps = conv.weight.flatten(1)
    if conv.bias is None:
        return F.pad(taps, (0, 2))
    before = channel_map.bias.repeat(len(taps) // len(channel_map.bias))
    return torch.cat([taps, conv.bias[:, None], before[:, None]], dim=1)
