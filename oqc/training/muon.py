"""torch's Muon for a CPU without bfloat16. The update rule is torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Float32Muon(torch.optim.Muon):
    """torch's Muon always orthogonalises in bfloat16, which is ten times slower on a CPU that emulates it."""

    class _Widened(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return args[0].clone() if function is Tensor.bfloat16 else function(*args, **(kwargs or {}))

    def step(self, closure: Any = None) -> Any:
        with self._Widened():
            return super().step(closure)
