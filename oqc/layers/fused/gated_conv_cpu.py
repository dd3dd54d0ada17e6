"""The depthwise convolutions, SiLU or GELU and the product as one CPU operator, which saves only its inputs.

gate     [G, batch, rows, columns, H/G]   by OCCM's groups, as its batched product leaves them; else G = 1
value    [batch, rows, columns, H]        None for a host with one branch
filters  [1 or 2, 11, H], float32         for the gate and perhaps the value: nine taps, the bias after, the bias before
b        [batch, rows, columns, H]

The nine taps are a 3×3 filter. Filters with fewer taps are causal, for a text as an image of one row.

With `chunks` above 1, the channels of `value` are [chunk, linear, H/chunks²], as GCCM's one product leaves them, and
the kernel reads them as [linear, chunk, H/chunks²]. That saves a copy in each direction.
"""

import ctypes
import logging
import os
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
def _library(dtype: torch.dtype, taps: int) -> ctypes.CDLL:
    """Built as torch.compile builds its own kernels: for this CPU's vectors, with OpenMP, and cached on disk."""
    from torch._inductor.codecache import CppCodeCache  # the public cpp_extension needs ninja, and picks no vectors

    source = Path(__file__).with_name("cpu_kernels.cpp").read_text(encoding="utf-8")
    return CppCodeCache.load(f"#define OQC_SCALAR {_C_TYPES[dtype]}\n#define OQC_TAPS {taps}\n{source}")


@cache
def is_available(dtype: torch.dtype, taps: int = 9) -> bool:
    """Builds the kernel, which takes some seconds the first time. It is written for GCC and Clang."""
    if dtype not in _C_TYPES or os.name == "nt":
        return False
    try:
        _library(dtype, taps)
    except Exception as error:  # a compiler can fail in any way, and there is a fallback
        cause = next((line for line in str(error).splitlines() if "error:" in line), type(error).__name__)
        log.warning("The CPU kernel for convolutions did not build (%s). The run gives the same result, slower.", cause)
        return False
    return True


def _launch(
    kernel: str, gelu: bool, chunks: int, gate: Tensor, value: Tensor | None, filters: Tensor, *others: Tensor
) -> None:
    """`others` are the rest of the kernel's arguments. All tensors must be contiguous."""
    size, threads = _output_size(gate), torch.get_num_threads()
    if chunks < 1 or size[-1] % chunks**2:
        raise ValueError(f"These operands do not fit the kernel: {size[-1]} channels in {chunks} chunks.")
    shape = (ctypes.c_int64 * 10)(len(gate), chunks, *size, len(filters), gelu, _IMAGES_A_TASK, threads)
    tensors = (gate, value, filters, *others)
    pointers = (ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors)
    getattr(_library(gate.dtype, filters.shape[1] - 2), kernel)(shape, *pointers)


def _checked(gate: Tensor, value: Tensor | None, filters: Tensor, db: Tensor | None = None) -> list[Any]:
    """The operands, contiguous. The kernel reads raw memory."""
    size, operands = _output_size(gate), (gate, value, filters, db)
    if not (
        (gate.ndim, filters.shape[2:], filters.dtype) == (5, size[-1:], torch.float32)
        and filters.shape[1] in (range(3, 12) if size[1] == 1 else (11,))
        and gate.dtype in _C_TYPES
        and len(filters) in ((1,) if value is None else (1, 2))
        and all(other is None or (other.shape, other.dtype) == (size, gate.dtype) for other in (value, db))
    ):
        given = ", ".join(f"{list(tensor.shape)} {tensor.dtype}" for tensor in operands if tensor is not None)
        raise ValueError(f"These operands do not fit the kernel: {given}.")
    return [None if tensor is None else tensor.contiguous() for tensor in operands]


def _output_size(gate: Tensor) -> tuple[int, ...]:
    return (*gate.shape[1:-1], gate.shape[0] * gate.shape[-1])


def _empty_gradients(gate: Tensor, value: Tensor | None, filters: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    d_value = gate.new_empty(0 if value is None else value.shape)
    return gate.new_empty(gate.shape), d_value, filters.new_empty(filters.shape)


@torch.library.custom_op("oqc::gated_conv_cpu", mutates_args=(), device_types="cpu")
def gated_conv_cpu(gate: Tensor, value: Tensor | None, filters: Tensor, gelu: bool, chunks: int = 1) -> Tensor:
    b = gate.new_empty(_output_size(gate))
    _launch("forward", gelu, chunks, *_checked(gate, value, filters)[:3], b)
    return b


@torch.library.custom_op("oqc::gated_conv_cpu_backward", mutates_args=(), device_types="cpu")
def gated_conv_cpu_backward(
    gate: Tensor, value: Tensor | None, filters: Tensor, db: Tensor, gelu: bool, chunks: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    d_gate, d_value, _ = _empty_gradients(gate, value, filters)
    partial_sums = filters.new_zeros(-(-len(db) // _IMAGES_A_TASK), *filters.shape)
    _launch("backward", gelu, chunks, *_checked(gate, value, filters, db), d_gate, d_value, partial_sums)
    return d_gate, d_value, partial_sums.sum(0)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.kind = inputs[3:]


def _backward(ctx: Any, db: Tensor) -> tuple[Tensor | None, ...]:
    gate, value, filters = ctx.saved_tensors
    d_gate, d_value, d_filters = gated_conv_cpu_backward(gate, value, filters, db, *ctx.kind)
    return d_gate, None if value is None else d_value, d_filters, None, None


gated_conv_cpu.register_fake(lambda gate, *_: gate.new_empty(_output_size(gate)))
gated_conv_cpu_backward.register_fake(_empty_gradients)
gated_conv_cpu.register_autograd(_backward, setup_context=_save_inputs)
