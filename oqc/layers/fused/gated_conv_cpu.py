"""Both 3×3 depthwise convolutions, SiLU and the product as one CPU operator, which saves only its inputs.

gate     [G, batch, rows, columns, H/G]   by OCCM's groups, as its batched product leaves them
value    [batch, rows, columns, H]
filters  [2, 11, H], float32              nine taps, the bias after the convolution, the bias before it
b        [batch, rows, columns, H]
"""

import ctypes
import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

_C_TYPES = {torch.float32: "float", torch.bfloat16: "c10::BFloat16"}
# Each task has its own sums for the filters' gradient, so the result does not depend on the number of threads.
_IMAGES_A_TASK = 4


@cache
def _library(dtype: torch.dtype) -> ctypes.CDLL:
    """Built as torch.compile builds its own kernels: for this CPU's vectors, with OpenMP, and cached on disk."""
    from torch._inductor.codecache import CppCodeCache  # the public cpp_extension needs ninja, and picks no vectors

    source = Path(__file__).with_name("cpu_kernels.cpp").read_text(encoding="utf-8")
    return CppCodeCache.load(f"#define OQC_SCALAR {_C_TYPES[dtype]}\n{source}")


@cache
def is_available(dtype: torch.dtype) -> bool:
    """Builds the kernel, which takes some seconds the first time. It is written for GCC and Clang."""
    if dtype not in _C_TYPES or os.name == "nt":
        return False
    try:
        _library(dtype)
    except Exception as error:  # a compiler can fail in any way, and there is a fallback
        cause = next((line for line in str(error).splitlines() if "error:" in line), type(error).__name__)
        log.warning("AFBO's CPU kernel did not build (%s). The run gives the same result, slower.", cause)
        return False
    return True


def _launch(kernel: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """`inputs` are gate, value, filters and perhaps db. `outputs` must be contiguous."""
    gate, value, filters, *others = inputs = [tensor.contiguous() for tensor in inputs]
    *grid, hidden = value.shape
    # The kernel reads raw memory.
    if not (
        value.dtype in _C_TYPES
        and (value.ndim, filters.shape, filters.dtype) == (4, (2, 11, hidden), torch.float32)
        and (list(gate.shape[1:-1]), len(gate) * gate.shape[-1], gate.dtype) == (grid, hidden, value.dtype)
        and all((other.shape, other.dtype) == (value.shape, value.dtype) for other in others)
    ):
        given = ", ".join(f"{list(tensor.shape)} {tensor.dtype}" for tensor in inputs)
        raise ValueError(f"These operands do not fit the kernel: {given}.")
    shape = (ctypes.c_int64 * 7)(len(gate), *value.shape, _IMAGES_A_TASK, torch.get_num_threads())  # a `Shape`
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (*inputs, *outputs))
    getattr(_library(value.dtype), kernel)(shape, *pointers)


def _empty_output(gate: Tensor, value: Tensor, filters: Tensor) -> Tensor:
    return value.new_empty(value.shape)


def _empty_gradients(gate: Tensor, value: Tensor, filters: Tensor, db: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return gate.new_empty(gate.shape), value.new_empty(value.shape), filters.new_empty(filters.shape)


@torch.library.custom_op("oqc::gated_conv_cpu", mutates_args=(), device_types="cpu")
def gated_conv_cpu(gate: Tensor, value: Tensor, filters: Tensor) -> Tensor:
    b = _empty_output(gate, value, filters)
    _launch("forward", [gate, value, filters], [b])
    return b


@torch.library.custom_op("oqc::gated_conv_cpu_backward", mutates_args=(), device_types="cpu")
def gated_conv_cpu_backward(gate: Tensor, value: Tensor, filters: Tensor, db: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    d_gate, d_value = gate.new_empty(gate.shape), value.new_empty(value.shape)
    partial_sums = filters.new_zeros(-(-len(value) // _IMAGES_A_TASK), *filters.shape)
    _launch("backward", [gate, value, filters, db], [d_gate, d_value, partial_sums])
    return d_gate, d_value, partial_sums.sum(0)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, db: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return gated_conv_cpu_backward(*ctx.saved_tensors, db)


gated_conv_cpu.register_fake(_empty_output)
gated_conv_cpu_backward.register_fake(_empty_gradients)
gated_conv_cpu.register_autograd(_backward, setup_context=_save_inputs)
