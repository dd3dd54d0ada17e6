"""The orthogonal quadratic complement, in its direct form: the definition."""

from typing import NamedTuple

from torch import Tensor, nn

from oqc.layers.gates import Gate
from oqc.layers.geometry import float32_or_wider, reject, rms


class Trace(NamedTuple):
    """The complement's steps for each token. The first three have r entries in rank space, else H."""

    auxiliary: Tensor  # before `reject`
    reference: Tensor | None  # what it is made orthogonal to; None in rank space without projection
    rejected: Tensor  # after `reject`; the same as `auxiliary` without projection
    delta: Tensor  # Δ, [..., H]
    gate: Tensor  # g, broadcasts against Δ


class Complement(nn.Module):
    """From q = rms(Ux ⊙ Vx) and the main branch b:

    hidden space:  Δ = rms(reject(O·q, b))
    rank space:    Δ = rms(O·reject(q, rms(P·b)))
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        gate: Gate,
        *,
        space: str,
        rank: int,
        feature: str,
        project: bool,
        eps: float,
    ) -> None:
        super().__init__()
        if space not in ("hidden", "rank"):
            raise ValueError(f"space must be 'hidden', 'rank' or None, not {space!r}.")
        if feature not in ("quadratic", "linear"):
            raise ValueError(f"feature must be 'quadratic' or 'linear', not {feature!r}.")
        # At rank 1, rms leaves q only its sign, and in rank space nothing is orthogonal to the reference.
        if not 2 <= rank <= width:
            raise ValueError(f"rank must be between 2 and the width, {width}, not {rank}.")
        self.space, self.feature, self.project, self.eps = space, feature, project, eps
        self.factors = nn.Linear(width, 2 * rank, bias=False)  # [U; V]
        self.lift = nn.Linear(rank, hidden, bias=False)  # O
        self.probe = nn.Linear(hidden, rank, bias=False) if space == "rank" and project else None  # P
        self.gate = gate

    def quadratic(self, x: Tensor) -> Tensor:
        """q, [..., r]."""
        u, v = float32_or_wider(self.factors(x)).chunk(2, dim=-1)
        return rms(u * v if self.feature == "quadratic" else u + v, self.eps)

    def forward(self, x: Tensor, b: Tensor) -> Trace:
        q = self.quadratic(x)
        reference: Tensor | None
        if self.space == "hidden":
            auxiliary, reference = float32_or_wider(self.lift(q.to(b.dtype))), float32_or_wider(b)
            rejected = lifted = reject(auxiliary, reference, self.eps) if self.project else auxiliary
        else:
            auxiliary, reference = q, None if self.probe is None else rms(self.probe(b), self.eps)
            rejected = q if reference is None else reject(q, reference, self.eps)
            lifted = self.lift(rejected.to(b.dtype))
        return Trace(auxiliary, reference, rejected, rms(lifted, self.eps), self.gate(x))

    def extra_repr(self) -> str:
        return f"space={self.space}, feature={self.feature}, project={self.project}"
