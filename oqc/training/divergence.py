"""Finding where a loss stopped being a number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def first_nonfinite(model: nn.Module, compute_loss: Callable[[], Tensor]) -> str:
    """Repeat a step, and name the first module whose output is not finite; else the last such gradient."""
    found: list[str] = []

    def watch(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        tensors = output if isinstance(output, tuple) else (output,)
        if any(isinstance(tensor, Tensor) and not tensor.isfinite().all() for tensor in tensors):
            found.append(name)

    hooks = [module.register_forward_hook(partial(watch, name)) for name, module in model.named_modules() if name]
    try:
        loss = compute_loss()
    finally:
        for hook in hooks:
            hook.remove()
    if found or not loss.isfinite():
        return found[0] if found else "the loss"

    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    gradients = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
    # The backward pass starts at the end, so the fault lies at the last parameter that it reached.
    broken = [name for name, gradient in zip(trained, gradients, strict=True) if not gradient.isfinite().all()]
    return f"the gradient of {broken[-1]}" if broken else "the gradient norm"
