"""Norms and projections over the last dimension, in float32 or wider whatever the input's type."""

import torch
from torch import Tensor, fx


def float32_or_wider(a: Tensor) -> Tensor:
    """Squares overflow float16, and sums lose most of their digits in bfloat16."""
    return _widened(a)


@fx.wrap  # a traced tensor has no dtype yet
def _widened(a: Tensor) -> Tensor:
    return a.to(torch.promote_types(a.dtype, torch.float32))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """⟨a, b⟩, keeping the dimension. Not a matrix product, which autocast would narrow."""
    return (float32_or_wider(a) * float32_or_wider(b)).sum(-1, keepdim=True)


def rms(a: Tensor, eps: float) -> Tensor:
    """a / sqrt(mean(a²) + ε), with no learned gain."""
    a = float32_or_wider(a)
    return a * torch.rsqrt(dot(a, a) / a.shape[-1] + eps)


def reject(a: Tensor, m: Tensor, eps: float) -> Tensor:
    """The part of `a` orthogonal to `m`: a − m·⟨a, m⟩ / (‖m‖² + ε)."""
    a, m = float32_or_wider(a), float32_or_wider(m)
    return a - m * (dot(a, m) / (dot(m, m) + eps))
