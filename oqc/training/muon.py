"""torch's Muon, with the two obstacles to its speed removed. The update rule is torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from oqc.training.graphs import Graphed


class Float32Muon(torch.optim.Muon):
    """torch's Muon always orthogonalises in bfloat16, which is ten times slower on a CPU that emulates it."""

    class _Widened(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return args[0].clone() if function is Tensor.bfloat16 else function(*args, **(kwargs or {}))

    def step(self, closure: Any = None) -> Any:
        with self._Widened():
            return super().step(closure)


class GraphedMuon(torch.optim.Muon):
    """A step launches some thirty tiny kernels for each matrix, so it is replayed as a CUDA graph."""

    class _RateOnDevice(TorchFunctionMode):
        """`add_(update, alpha=rate)` would read the rate on the host."""

        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is Tensor.add_ and isinstance((kwargs or {}).get("alpha"), Tensor):
                return args[0].addcmul_(args[1], kwargs["alpha"])
            return function(*args, **(kwargs or {}))

    _addresses: list[int | None] | None = None

    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        # A graph holds the gradients' addresses. They stay the same once the backward pass is a graph too.
        addresses = [None if matrix.grad is None else matrix.grad.data_ptr() for matrix in group["params"]]
        if addresses != self._addresses:
            self._addresses, self._replay = addresses, Graphed(self._update)
        self._replay(group["params"][0].new_full((), group["lr"]))

    def _update(self, lr: Tensor) -> Tensor:
        [group] = self.param_groups
        number, group["lr"] = group["lr"], lr
        with self._RateOnDevice():
            super().step()
        group["lr"] = number
        return lr
