"""Both 3×3 depthwise convolutions, SiLU and the product as one CUDA operator, which saves only its input.

z        [batch, rows, columns, 2H]   gate and value alternate, so that a thread reads both at once
filters  [11, 2H], float32            nine taps, the bias after the convolution, the bias before it
b        [batch, rows, columns, H]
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


def _empty_output(z: Tensor, filters: Tensor) -> Tensor:
    return z.new_empty(*z.shape[:-1], z.shape[-1] // 2)


@torch.library.custom_op("oqc::gated_conv", mutates_args=())
def gated_conv(z: Tensor, filters: Tensor) -> Tensor:
    from oqc.layers.fused.triton_kernels import forward

    b = _empty_output(z, filters)
    batch, rows, columns, hidden = b.shape
    programs = batch * -(-hidden // FORWARD["BLOCK"])
    with torch.cuda.device_of(z):
        forward[(programs,)](z.contiguous(), filters.contiguous(), b, rows, columns, hidden, **FORWARD)
    return b


@torch.library.custom_op("oqc::gated_conv_backward", mutates_args=())
def gated_conv_backward(z: Tensor, filters: Tensor, db: Tensor) -> tuple[Tensor, Tensor]:
    from oqc.layers.fused.triton_kernels import backward

    batch, rows, columns, hidden = db.shape
    groups = -(-batch // BACKWARD["IMAGES"])
    programs = groups * -(-hidden // BACKWARD["BLOCK"])
    dz, partial_sums = z.new_empty(z.shape), filters.new_empty(groups, *filters.shape)
    inputs = z.contiguous(), filters.contiguous(), db.contiguous()
    with torch.cuda.device_of(z):
        backward[(programs,)](*inputs, dz, partial_sums, batch, rows, columns, hidden, **BACKWARD)
    return dz, partial_sums.sum(0)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


gated_conv.register_fake(_empty_output)
gated_conv_backward.register_fake(lambda z, filters, db: (z.new_empty(z.shape), filters.new_empty(filters.shape)))
gated_conv.register_autograd(lambda ctx, db: gated_conv_backward(*ctx.saved_tensors, db), setup_context=_save_inputs)
