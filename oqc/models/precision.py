"""Computing in true float32, whatever shortcuts the process allows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_OPERATIONS = (
    _BACKENDS.cuda.matmul,
    _BACKENDS.cudnn.conv,
    _BACKENDS.cudnn.rnn,
    _BACKENDS.mkldnn.matmul,
    _BACKENDS.mkldnn.conv,
    _BACKENDS.mkldnn.rnn,
)


@contextmanager
def full_float32() -> Iterator[None]:
    """No TF32, so that a figure does not depend on the device it was measured on.

    PyTorch has a switch for each operation, and two older ones. An older switch overwrites several of the newer
    when it is set, and raises when it is read while they contradict it. So the newer ones are always set last.
    """
    exact = ["ieee"] * len(_OPERATIONS)
    newer = [operation.fp32_precision for operation in _OPERATIONS]
    _set_newer(exact)
    older = _read_older()
    try:
        _set_older("highest", False)
        _set_newer(exact)
        yield
    finally:
        _set_older(*older)
        _set_newer(newer)


def _set_newer(precisions: list[str]) -> None:
    for operation, precision in zip(_OPERATIONS, precisions, strict=True):
        operation.fp32_precision = precision


def _set_older(matmul: str, cudnn: bool) -> None:
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = cudnn


def _read_older() -> tuple[str, bool]:
    """While the newer switches are all off. cuDNN's then raises exactly when it is on."""
    matmul = torch.get_float32_matmul_precision()
    try:
        return matmul, torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return matmul, True
