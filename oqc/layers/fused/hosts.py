"""Chooses the fastest way to compute a convolutional base layer, and lays its weights out for that kernel."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.fused import gated_conv, gated_conv_cpu
from oqc.layers.fused.depthwise_conv import depthwise_conv
from oqc.layers.grid import TokenGrid
from oqc.layers.hosts import AFBO, Canon, ConvGLU, MixFFN
from oqc.layers.untouched import untouched

Host = AFBO | Canon | ConvGLU | MixFFN

ALIGNMENT = 32  # channels; one warp's share of a row


def fast_host(host: Any, x: Tensor, grid: TokenGrid | None, kernels: tuple[str, ...]) -> Tensor:
    """b, perhaps followed by channels of zeros."""
    exporting = torch.compiler._is_exporting_flag  # in torch 2.11, is_exporting() is also true under torch.compile
    if (grid and grid.prefix) or x.dtype == torch.float64 or exporting or not untouched(host):
        return host(x, grid)
    if grid is None:  # a text
        is_fused = "cpp" in kernels and x.device.type == "cpu" and torch.compiler.is_compiling()
        return with_cpp(host, x[:, None])[:, 0] if is_fused else host(x, None)
    images = x.unflatten(1, (grid.height, grid.width))
    kernel = kernel_for(host, grid, x.device)
    if kernel == "triton" and kernel in kernels:
        return with_triton(host, images).flatten(1, 2)
    # Evaluation is eager, and must give what the saved weights give.
    if x.device.type == "cpu" and torch.compiler.is_compiling():
        return (with_cpp if kernel in kernels else _with_onednn)(host, images).flatten(1, 2)
    return host(x, grid)


def kernel_for(host: Any, grid: TokenGrid | None, device: torch.device) -> str | None:
    """The fused kernel that covers this base layer, if any. Both need SiLU or GELU, and on images 3×3 convolutions."""
    if not isinstance(host.activation, nn.SiLU | nn.GELU):
        return None
    if grid is None:
        return "cpp" if device.type == "cpu" and taps_of(host) < 9 else None
    if grid.prefix or taps_of(host) != 9:
        return None
    if grid.width <= gated_conv.MAX_COLUMNS and gated_conv.runs_on(device):
        return "triton"
    return "cpp" if device.type == "cpu" else None


def taps_of(host: Host) -> int:
    return next(prod(part.kernel_size) for part in host.children() if isinstance(part, nn.Conv1d | nn.Conv2d))


def with_triton(host: AFBO | ConvGLU | MixFFN, x: Tensor) -> Tensor:
    """On CUDA the cost is memory traffic, not arithmetic: one dense, aligned product and one kernel."""
    if isinstance(host, AFBO):
        weights = [host.occm.dense_weight(), host.gccm.dense_weight()]
        filters = [_filters(host.occm_conv, host.occm.bias), _filters(host.gccm_conv, host.gccm.dense_bias())]
    elif isinstance(host, ConvGLU):
        weights, gate = [host.gate.weight, host.value.weight], _filters(host.conv, host.gate.bias)
        centre_tap = F.pad(gate.new_ones(len(gate), 1), (4, 6))
        value = centre_tap if host.value.bias is None else centre_tap + F.pad(host.value.bias[:, None], (9, 1))
        filters = [gate, value]
    else:
        weights, filters = [host.up.weight], [_filters(host.conv, host.up.bias)]

    def interleave(branches: list[Tensor]) -> Tensor:
        return F.pad(torch.stack(branches, dim=1), (0, 0, 0, 0, 0, -len(branches[0]) % ALIGNMENT)).flatten(0, 1)

    z, gelu = F.linear(x, interleave(weights)), isinstance(host.activation, nn.GELU)
    return gated_conv.gated_conv(z, interleave(filters).T.contiguous().float(), gelu, len(weights) == 2)


def with_cpp(host: Host, x: Tensor) -> Tensor:
    """On a CPU arithmetic is the cost, so AFBO's maps stay grouped. The kernel reads their outputs without a copy."""
    value: Tensor | None
    if isinstance(host, AFBO):
        occm, gccm, pixels = host.occm, host.gccm, x.shape[:3]
        chunks = x.flatten(0, 2).chunk(occm.groups, dim=-1)
        pairs = torch.stack([torch.cat([chunks[i], chunks[(i + 1) % occm.groups]], -1) for i in range(occm.groups)])
        gate = torch.bmm(pairs, occm.weight.unflatten(0, (occm.groups, -1)).mT).unflatten(1, pixels)
        value = F.linear(x.unflatten(-1, (gccm.groups, -1)), gccm.weight).flatten(-2)
        filters = [_filters(host.occm_conv, occm.bias), _filters(host.gccm_conv, gccm.dense_bias())]
        chunks_of_value = gccm.groups if gccm.order == "by_linear" else 1
    elif isinstance(host, Canon):
        gate, value, chunks_of_value = F.linear(x, host.gate.weight)[None], F.linear(x, host.value.weight), 1
        filters = [_filters(host.gate_conv, host.gate.bias), _filters(host.value_conv, host.value.bias)]
        itself = torch.eye(filters[0].shape[1])[-3]  # u + conv(u) adds 1 to the last tap
        filters = [branch + itself for branch in filters]
    else:
        first, value = (host.gate, host.value(x)) if isinstance(host, ConvGLU) else (host.up, None)
        gate, filters, chunks_of_value = F.linear(x, first.weight)[None], [_filters(host.conv, first.bias)], 1
    stacked = torch.stack([branch.T for branch in filters]).float()
    return gated_conv_cpu.gated_conv_cpu(gate, value, stacked, isinstance(host.activation, nn.GELU), chunks_of_value)


def _with_onednn(host: AFBO | ConvGLU | MixFFN, x: Tensor) -> Tensor:
    def convolve(conv: nn.Conv2d, z: Tensor) -> Tensor:
        return depthwise_conv(z, conv.weight.to(z.dtype), None if conv.bias is None else conv.bias.to(z.dtype))

    if isinstance(host, AFBO):
        return host.activation(convolve(host.occm_conv, host.occm(x))) * convolve(host.gccm_conv, host.gccm(x))
    if isinstance(host, ConvGLU):
        return host.activation(convolve(host.conv, host.gate(x))) * host.value(x)
    return host.activation(convolve(host.conv, host.up(x)))


def _filters(conv: nn.Conv1d | nn.Conv2d, bias_before: Tensor | None) -> Tensor:
    """[H, taps + 2]. The map's bias goes to the kernel too, which saves a pass over z for its gradient."""
    taps = conv.weight.flatten(1)
    biases = [taps.new_zeros(len(taps)) if bias is None else bias for bias in (conv.bias, bias_before)]
    return torch.cat([taps, torch.stack(biases, dim=1)], dim=1)
