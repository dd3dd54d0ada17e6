"""Small modules that correct a sublayer's output z, given its input x. Each starts as no correction at all."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor, nn

from oqc.layers.gates import Gate
from oqc.layers.geometry import float32_or_wider, reject, rms


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Bottleneck(nn.Module):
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

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return z + self.scale * self.up(self.activation(self.down(x if self.parallel else z)))

    def extra_repr(self) -> str:
        return f"parallel={self.parallel}, scale={self.scale}"


class ComplementAdapter(nn.Module):
    """z + g·Up(reject(rms(Ux ⊙ Vx), rms(Pz))), at rank size/2, where it costs what a bottleneck of `size` does."""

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

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        u, v = float32_or_wider(self.factors(x)).chunk(2, dim=-1)
        q = rms(u * v, self.eps)
        if self.probe is not None:
            q = reject(q, rms(self.probe(z), self.eps), self.eps)
        return z + (self.gate(x) * self.up(q.to(z.dtype))).to(z.dtype)

    def logged_scalars(self) -> dict[str, Tensor]:
        return {"gate_logit": self.gate.logit.mean()}


class Adapted(nn.Module):
    """Mixed into the class of a sublayer, whose output then passes through its `adapter`."""

    adapter: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs["hidden_states"]
        z = super().forward(*args, **kwargs)
        # Attention in transformers also returns its weights.
        return (self.adapter(x, z[0]), *z[1:]) if isinstance(z, tuple) else self.adapter(x, z)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """pickle finds classes by name, and a mixed one has none."""
        return _blank, (type(self).__bases__[1],), self.__getstate__()


@cache
def _mixed(kind: type) -> type[Adapted]:
    return type(f"Adapted{kind.__name__}", (Adapted, kind), {})


def _blank(kind: type) -> Adapted:
    return object.__new__(_mixed(kind))


class _Holder(nn.Module):
    """A Sequential would call the adapter as one more of its steps."""

    def __init__(self, steps: nn.Module) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        return self.steps(x)


def attach(block: nn.Module, name: str, adapter: nn.Module) -> None:
    """Give the sublayer `name` of `block` an adapter.

    The sublayer changes its class. A wrapper would rename its weights, and torch.compile does not notice hooks:
    it would run a block that has one with the graph of a block that has none.
    """
    sublayer = block.get_submodule(name)
    if isinstance(sublayer, nn.Sequential):
        block.add_module(name, sublayer := _Holder(sublayer))
    kind: type = type(sublayer)
    sublayer.__class__ = _mixed(kind)
    sublayer.adapter = adapter.train(sublayer.training)
