"""The 3×3 depthwise convolutions, SiLU or GELU and the product as one CUDA operator, which saves only its input.

z        [batch, rows, columns, 2H]   gate and value alternate, so that a thread reads both at once
filters  [11, 2H], float32            nine taps, the bias after the convolution, the bias before it
b        [batch, rows, columns, H]

Unless `gated`, there is no product: each channel of z is activated, and b has the shape of z.
"""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

MAX_COLUMNS = 8  # a wider window does not fit into a thread's registers
# BLOCK is 32 × num_warps: one channel for each thread.
FORWARD = {"BLOCK": 32, "num_warps": 1}
BACKWARD = {"BLOCK": 32, "num_warps": 1, "IMAGES": 4}

# Triton builds its launcher from C when a kernel first runs.
_HAS_TRITON = (
    find_spec("triton") is not None
    and any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang"))
    and Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists()
)


def runs_on(device: torch.device) -> bool:
    """Triton supports NVIDIA cards from Ampere on."""
    if device.type != "cuda" or torch.version.hip is not None or not _HAS_TRITON:
        return False
    return torch.cuda.get_device_properties(device).major >= 8


def _empty_output(z: Tensor, filters: Tensor, gelu: bool, gated: bool) -> Tensor:
    return z.new_empty(*z.shape[:-1], z.shape[-1] // (2 if gated else 1))


@torch.library.custom_op("oqc::gated_conv", mutates_args=())
def gated_conv(z: Tensor, filters: Tensor, gelu: bool, gated: bool) -> Tensor:
    from oqc.layers.fused.triton_kernels import forward

    b = _empty_output(z, filters, gelu, gated)
    (batch, rows, columns), hidden = z.shape[:3], z.shape[3] // 2
    programs = batch * -(-hidden // FORWARD["BLOCK"])
    with torch.cuda.device_of(z):
        forward[(programs,)](z.contiguous(), filters.contiguous(), b, rows, columns, hidden, gelu, gated, **FORWARD)
    return b


@torch.library.custom_op("oqc::gated_conv_backward", mutates_args=())
def gated_conv_backward(z: Tensor, filters: Tensor, db: Tensor, gelu: bool, gated: bool) -> tuple[Tensor, Tensor]:
    from oqc.layers.fused.triton_kernels import backward

    (batch, rows, columns), hidden = z.shape[:3], z.shape[3] // 2
    groups = -(-batch // BACKWARD["IMAGES"])
    programs = groups * -(-hidden // BACKWARD["BLOCK"])
    dz, partial_sums = z.new_empty(z.shape), filters.new_empty(groups, *filters.shape)
    inputs = z.contiguous(), filters.contiguous(), db.contiguous()
    with torch.cuda.device_of(z):
        backward[(programs,)](*inputs, dz, partial_sums, batch, rows, columns, hidden, gelu, gated, **BACKWARD)
    return dz, partial_sums.sum(0)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.kind = inputs[2:]


def _backward(ctx: Any, db: Tensor) -> tuple[Tensor | None, ...]:
    return *gated_conv_backward(*ctx.saved_tensors, db, *ctx.kind), None, None


gated_conv.register_fake(_empty_output)
gated_conv_backward.register_fake(lambda z, filters, *_: (z.new_empty(z.shape), filters.new_empty(filters.shape)))
gated_conv.register_autograd(_backward, setup_context=_save_inputs)
