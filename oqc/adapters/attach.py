"""Making a module pass its output through an adapter.

We change the module's class to do so. A wrapper would rename the module's weights. A hook would go unnoticed by
torch.compile, which would run an adapted block with the graph that it compiled for a plain one.
"""

import threading
from collections.abc import Iterator
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from oqc.adapters.families import is_users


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
    computes_in: torch.dtype | None = None  # the backbone's type, where the module's own weights are wider

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get("hidden_states", next(iter(kwargs.values()), None))
        if self.x_to is not None:
            self.x_to.x = x
        output = super().forward(*args, **kwargs) if self.computes_in is None else self._narrowly(args, kwargs)
        if "adapter" not in self._modules or self.adapted_weight:
            return output
        if self.x_from is not None:
            x, self.x_from.x = self.x_from.x, None
        z = first_output(output)
        z = self.adapter(x.flatten(0, -2) if z.ndim == 2 else x, z)  # experts may return the tokens as one list
        # Attention also returns its weights, and experts their scores.
        return z if isinstance(output, Tensor) else type(output)((z, *output[1:]))

    def _narrowly(self, args: Any, kwargs: Any) -> Any:
        if torch.is_autocast_enabled(device := next(self.parameters()).device.type):
            return super().forward(*args, **kwargs)
        with torch.autocast(device, self.computes_in):
            output = super().forward(*args, **kwargs)
        # A user's own module chooses the type of its output.
        return output.to(self.computes_in) if isinstance(output, Tensor) and not is_users(self) else output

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
def _class(mixin: Any, kind: Any) -> type:
    @wraps(kind.forward)  # a Trainer reads the signature
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return mixin.forward(self, *args, **kwargs)

    # The name stays, because transformers uses it to choose the modules to shard or to record.
    return type(kind.__name__, (mixin, kind), {"forward": forward, "__module__": kind.__module__})


def plain_class(module: nn.Module) -> Any:
    return type(module).__bases__[1] if isinstance(module, _Mixed) else type(module)


def _blank(mixin: type, kind: type) -> Any:
    return object.__new__(_class(mixin, kind))


def _mix(module: nn.Module, mixin: type = _Mixed) -> Any:
    if not isinstance(module, mixin):
        module.__class__ = _class(_MixedSequential if isinstance(module, nn.Sequential) else mixin, plain_class(module))
    return module


def _unset(module: Any, *names: str) -> None:
    """Drop attributes of the mixin, and the mixin with the last of them."""
    own = vars(module)
    for name in names:
        own.pop(name, None)
    if not ("x_to" in own or "computes_in" in own or "adapter" in module._modules):
        module.__class__ = plain_class(module)


def first_output(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]


def attach(target: nn.Module, adapter: nn.Module, source: nn.Module | None = None) -> None:
    """`target` now returns adapter(x, z), with z its own output and x the input of `source`, by default its own."""
    _mix(target)._modules["adapter"] = (
        adapter if adapter.training == target.training else adapter.train(target.training)
    )
    if source is not None and source is not target:
        vars(target)["x_from"] = vars(_mix(source))["x_to"] = _Slot()


def attach_to_weight(target: nn.Module, adapter: nn.Module, name: str) -> None:
    """The weight `name` of `target` now reads as itself plus `adapter.update()`. It is stored as before."""
    attach(_mix(target, _MixedWeight), adapter)
    vars(target)["adapted_weight"] = name


def detach(target: Any, source: nn.Module | None = None) -> Any:
    """Take the adapter off `target`, and return it."""
    adapter = target._modules.pop("adapter")
    _unset(target, "adapted_weight", "x_from")
    if source is not None and source is not target:
        _unset(source, "x_to")
    return adapter


def compute_in(module: nn.Module, dtype: torch.dtype | None) -> None:
    """`module` now takes and returns `dtype`, although its weights are wider. None ends that."""
    if dtype is not None:
        vars(_mix(module))["computes_in"] = dtype
    elif "computes_in" in vars(module):
        _unset(module, "computes_in")
