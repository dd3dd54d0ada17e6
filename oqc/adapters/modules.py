"""Small modules that correct a sublayer's output z, given its input x. Each is initialized to change nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.layers.gates import Gate
from oqc.layers.geometry import float32_or_wider, reject, rms


@dataclass(frozen=True)
class Place:
    """Where an adapter sits. It holds no module path, because the libraries rename modules between releases."""

    kind: str
    tower: str
    layer: int
    at: str
    size: int

    @property
    def name(self) -> str:
        return f"layer{self.layer}_{self.at}"

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.tower}/{self.name}"


class Adapter(nn.Module):
    """`adapter(x, z)` gives z + scale·correction(x, z)."""

    place: Place
    up: nn.Linear
    scale = 1.0
    dropout = 0.0
    has_task = True  # those of the trainer have none

    def correction(self, x: Tensor, z: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return z.add(self.correction(x, z).to(z.dtype), alpha=self.scale)

    def _input(self, a: Tensor) -> Tensor:
        a = self._cast(a)
        return F.dropout(a, self.dropout) if self.dropout and self.training else a

    def _cast(self, a: Tensor) -> Tensor:
        """The backbone may have a narrower type than the adapter."""
        dtype = self.up.weight.dtype
        return a if a.dtype == dtype or torch.is_autocast_enabled(a.device.type) else a.to(dtype)


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Bottleneck(Adapter):
    """z + scale·Up(act(Down z)), or with `parallel`, z + scale·Up(act(Down x)). 2dm + m + d parameters."""

    def __init__(
        self,
        width: int,
        size: int,
        *,
        parallel: bool = False,
        scale: float = 1.0,
        act_layer: Callable[[], nn.Module] = nn.GELU,
    ) -> None:
        super().__init__()
        if not 1 <= size <= width:
            raise ValueError(f"The bottleneck must be between 1 and the width, {width}, not {size}.")
        self.parallel, self.scale = parallel, scale
        self.down = nn.Linear(width, size)
        self.activation = act_layer()
        self.up = _zero_linear(size, width)

    def correction(self, x: Tensor, z: Tensor) -> Tensor:
        return self.up(self.activation(self.down(self._input(x if self.parallel else z))))

    def extra_repr(self) -> str:
        return f"parallel={self.parallel}, scale={self.scale}"


class ComplementAdapter(Adapter):
    """z + g·Up(reject(rms(Ux ⊙ Vx), rms(Pz))), at rank size/2, to match the parameters of a `Bottleneck`."""

    def __init__(
        self,
        width: int,
        size: int,
        *,
        project: bool = True,
        gate: str = "scalar",
        gate_init: float = -2.0,
        eps: float = 1e-6,
    ) -> None:
        super().__init__()
        # At rank 1 nothing is orthogonal to the reference.
        if not 4 <= size <= width:
            raise ValueError(f"A complement's bottleneck must be between 4 and the width, {width}, not {size}.")
        rank, self.eps = size // 2, eps
        self.factors = nn.Linear(width, 2 * rank, bias=False)  # [U; V]
        self.probe = nn.Linear(width, rank, bias=False) if project else None  # P
        self.up = _zero_linear(rank, width)
        self.gate = Gate(gate, width, width, gate_init)

    def correction(self, x: Tensor, z: Tensor) -> Tensor:
        u, v = float32_or_wider(self.factors(self._input(x))).chunk(2, dim=-1)
        q = rms(u * v, self.eps)
        if self.probe is not None:
            q = reject(q, rms(self.probe(self._cast(z)), self.eps), self.eps)
        return self.gate(x) * self.up(self._cast(q))

    def logged_scalars(self) -> dict[str, Tensor]:
        return {"gate_logit": self.gate.logit.mean()}


class LoRA(Adapter):
    """z + (α/m)·BAx, for a linear layer. `transposed` is for one that stores its weight as [in, out]."""

    def __init__(self, inputs: int, outputs: int, rank: int, alpha: float, *, transposed: bool = False) -> None:
        super().__init__()
        self.scale, self.transposed = alpha / rank, transposed
        self.down = nn.Linear(inputs, rank, bias=False)  # A
        self.up = nn.Linear(rank, outputs, bias=False)  # B
        nn.init.zeros_(self.up.weight)

    def correction(self, x: Tensor, z: Tensor) -> Tensor:
        return self.up(self.down(self._input(x)))

    def update(self) -> Tensor:
        """The correction, written as a change of the layer's weight."""
        update = self.scale * self.up.weight @ self.down.weight
        return update.T if self.transposed else update


class CrossModal(Adapter):
    """z + scale·Up(act(Shared(act(Down(norm x))))) around a whole block.

    The adapter of a block in the other tower uses the same layer Shared. Only one of the two adapters has that layer in
    its `state_dict`, because safetensors refuses a tensor under two names.
    """

    def __init__(
        self,
        width: int,
        shared: nn.Linear,
        *,
        stores_shared: bool,
        scale: float = 1.0,
        act_layer: Callable[[], nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        self.scale = scale
        self.down = nn.Linear(width, shared.in_features)
        self.shared = shared
        self.activation = act_layer()
        self.up = _zero_linear(shared.out_features, width)
        if not stores_shared:
            self.register_state_dict_post_hook(_leave_shared_out)
            self.register_load_state_dict_pre_hook(_keep_shared)

    def correction(self, x: Tensor, z: Tensor) -> Tensor:
        inner = self.activation(self.down(self._input(F.layer_norm(self._cast(x), x.shape[-1:]))))
        return self.up(self.activation(self.shared(inner)))


def _leave_shared_out(adapter: CrossModal, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    for name in adapter.shared.state_dict(prefix=f"{prefix}shared."):
        del state[name]


def _keep_shared(adapter: CrossModal, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    state.update(adapter.shared.state_dict(prefix=f"{prefix}shared.", keep_vars=True))
