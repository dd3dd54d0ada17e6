"""Making a module pass its output through an adapter.

We change the module's class to do so. A wrapper would rename the module's weights. A hook would go unnoticed by
torch.compile, which would run an adapted block with the graph that it compiled for a plain one.
"""

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from torch import Tensor, nn


class _Slot(threading.local):
    """Carries x from a sublayer's first linear layer to its last. It is thread-local because of DataParallel."""

    x: Tensor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Slot, ()


class _Mixed(nn.Module):
    """A mixin for the class of an adapted module. Each attribute has an effect only once it is set."""

    adapter: Any  # corrects the output
    adapted_weight: str | None = None  # if set, the adapter updates this weight instead
    x_to: _Slot | None = None  # the module leaves its input here
    x_from: _Slot | None = None  # the adapter takes its x from here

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
        """pickle finds classes by name, and our classes cannot be imported by name."""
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
    # The name stays, because transformers uses it to choose the modules to shard or to record.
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


def attach(target: nn.Module, adapter: nn.Module, source: nn.Module | None = None) -> None:
    """`target` now returns adapter(x, z), with z its own output and x the input of `source`, by default its own."""
    _mix(target).adapter = adapter.train(target.training)
    if source is not None and source is not target:
        _mix(target).x_from = _mix(source).x_to = _Slot()


def attach_to_weight(target: nn.Module, adapter: nn.Module, name: str) -> None:
    """The weight `name` of `target` now reads as itself plus `adapter.update()`. It is stored as before."""
    mixed = _mix(target, _MixedWeight)
    mixed.adapter, mixed.adapted_weight = adapter.train(target.training), name


def detach(target: Any) -> Any:
    """Take the adapter off `target`, and return it."""
    adapter = target.adapter
    del target.adapter
    vars(target).pop("adapted_weight", None)
    if target.x_to is None:
        target.__class__ = type(target).__bases__[1]
    return adapter
