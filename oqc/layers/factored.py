"""W·(b + g·Δ) without ever forming Δ at the hidden width, in the symbols of docs/method.md.

Each step computes G = OᵀO and WO. One product of b with a stacked matrix gives all else that depends on H.

Rank space, where [W; P]·b gives Wb and Pb:

    p = reject(q, rms(Pb))        s = 1 / sqrt(pᵀGp/H + ε)
    y = Wb + WO·(g·s·p) + bias

Hidden space, where [W; Oᵀ]·b gives Wb and Oᵀb:

    a = ⟨q, Oᵀb⟩                  c = a / (‖b‖² + ε)
    n = qᵀGq − 2ca + c²‖b‖²       k = g / sqrt(n/H + ε)
    y = (1 − kc)·Wb + WO·(k·q) + bias

A channel gate folds into WO as W·diag(g)·O.
"""

from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.complement import Complement
from oqc.layers.geometry import dot, float32_or_wider, reject, rms


def can_factor(complement: Complement | None) -> bool:
    """A gate on each channel would scale the rejected share of b, which needs a second product with W."""
    if complement is None:
        return True
    return not (complement.space == "hidden" and complement.project and complement.gate.kind == "channel")


def factored_output(complement: Complement | None, x: Tensor, b: Tensor, down: nn.Linear) -> Tensor:
    """`b` may end in channels of zeros beyond H."""
    if complement is None:
        return down(b) if b.shape[-1] == down.in_features else F.linear(b, _widen(down.weight, b), down.bias)
    y = _with_complement(complement, x, b, down.weight)
    return y if down.bias is None else y + down.bias.to(y.dtype)


def _widen(weight: Tensor, b: Tensor, rows: int = 0) -> Tensor:
    """Zero columns to match `b`, and `rows` zero rows. Padding b itself would copy it."""
    return F.pad(weight, (0, b.shape[-1] - weight.shape[1], 0, rows))


def _with_complement(complement: Complement, x: Tensor, b: Tensor, weight: Tensor) -> Tensor:
    """`weight` is W, [out, H]."""
    lift, eps = complement.lift.weight, complement.eps  # O, [H, r]
    hidden, rank = lift.shape
    q, g = complement.quadratic(x), complement.gate(x)

    if complement.project:
        reader = lift.T if complement.probe is None else complement.probe.weight
        spare = -(len(weight) + rank) % 8  # tensor cores want rows of a multiple of 16 bytes
        both = F.linear(b, _widen(torch.cat([weight, reader]), b, spare))
        main, read, _ = both.split([len(weight), rank, spare], dim=-1)  # Wb; Oᵀb or Pb
    else:
        main = F.linear(b, _widen(weight, b))
    if complement.probe is not None:
        q = reject(q, rms(read, eps), eps)

    with nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False):
        gram = float32_or_wider(lift).T @ float32_or_wider(lift)  # OᵀO, [r, r]
        norm = dot(q @ gram, q)  # ‖O·q‖²
        if complement.gate.kind == "channel":
            weight, g = weight * g, g.new_ones(1)
        lifted_weight = float32_or_wider(weight) @ float32_or_wider(lift)  # WO, [out, r]

    rejects_b = complement.project and complement.space == "hidden"
    if rejects_b:
        inner, b_norm = dot(q, read), dot(b, b)
        c = inner / (b_norm + eps)
        # ‖O·q − c·b‖² as a difference keeps no digits where O·q is nearly parallel to b. A floor at the size
        # of the rounding error makes Δ fade there, where dividing by noise would blow it up.
        norm = torch.maximum(norm - 2 * c * inner + c * c * b_norm, 4 * torch.finfo(read.dtype).eps * norm)
    k = g * torch.rsqrt(norm.clamp(min=0) / hidden + eps)

    extra = F.linear((k * q).to(main.dtype), lifted_weight.to(main.dtype))
    return ((1 - k * c) * main + extra).to(main.dtype) if rejects_b else main + extra
