"""Making a module pass its output through an adapter.

The module changes its class. A wrapper would rename its weights, and torch.compile does not notice hooks: it would
run a block that has one with the graph of a block that has none.
"""

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import Tensor, nn


class _Slot(threading.local):
    """Carries x from a sublayer's first linear layer to its last. DataParallel's replicas share it, in threads."""

    x: Tensor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Slot, ()


class _Mixed(nn.Module):
    """Mixed into the class of a module. Each of these attributes, once set, changes one thing."""

    adapter: Any  # corrects the output
    adapted_weight: str | None = None  # or else updates this weight, for whoever reads it
    x_to: _Slot | None = None
    x_from: _Slot | None = None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("hidden_states", next(iter(kwargs.values())))
        if self.x_to is not None:
            self.x_to.x = x
        output = super().forward(*args, **kwargs)
        if "adapter" not in self._modules or self.adapted_weight:
            return output
        if self.x_from is not None:
            x, self.x_from.x = self.x_from.x, None
        z = first_output(output)
        z = self.adapter(x.flatten(0, -2) if z.ndim == 2 else x, z)  # experts may return the tokens as one list
        # Attention also returns its weights, and experts their scores.
        return z if isinstance(output, Tensor) else type(output)((z, *output[1:]))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """pickle finds classes by name, and a mixed one has none of its own."""
        return _blank, type(self).__bases__, self.__getstate__()


class _MixedSequential(_Mixed):
    """A Sequential would take the adapter for one more of its steps."""

    def __iter__(self) -> Iterator[Any]:
        return iter([step for name, step in self._modules.items() if name != "adapter"])

    def __len__(self) -> int:
        return len(self._modules) - ("adapter" in self._modules)


class _MixedWeight(_Mixed):
    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        return value + self.adapter.update().to(value.dtype) if name == self.adapted_weight else value


@cache
def _class(mixin: type, kind: type) -> type:
    # Under the same name, by which transformers chooses the modules to shard or to record.
    return type(kind.__name__, (mixin, kind), {})


def _blank(mixin: type, kind: type) -> Any:
    return object.__new__(_class(mixin, kind))


def _mix(module: nn.Module, mixin: type = _Mixed) -> Any:
    kind: type = type(module)
    if isinstance(module, _Mixed):
        if mixin is _Mixed:
            return module
        kind = kind.__bases__[1]
    module.__class__ = _class(_MixedSequential if isinstance(module, nn.Sequential) else mixin, kind)
    return module


def first_output(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def attach(host: nn.Module, adapter: nn.Module, source: nn.Module | None = None) -> None:
    """`host` now returns adapter(x, z), with z its own output and x the input of `source`, by default its own."""
    _mix(host).adapter = adapter.train(host.training)
    if source is not None and source is not host:
        _mix(host).x_from = _mix(source).x_to = _Slot()


def attach_to_weight(host: nn.Module, adapter: nn.Module, name: str) -> None:
    """The weight `name` of `host` now reads as itself plus `adapter.update()`. It is stored as before."""
    mixed = _mix(host, _MixedWeight)
    mixed.adapter, mixed.adapted_weight = adapter.train(host.training), name


def detach(host: Any) -> Any:
    """Take the adapter off `host`, and return it."""
    adapter = host.adapter
    del host.adapter
    vars(host).pop("adapted_weight", None)
    if host.x_to is None:
        host.__class__ = type(host).__bases__[1]
    return adapter
