"""Learning what a module does by running it on a few random tokens.

A module may need other inputs, such as positions, and can then raise anything. The answer is None in that case.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oqc.adapters.attach import first_output
from oqc.adapters.quantized import keep_differentiable
from oqc.adapters.structure import in_features, linear_layers, weight_like

_TOKENS = 16


def passes_input_on(module: nn.Module, last_layer: nn.Module | None, width: int) -> bool | None:
    """Whether the output still follows the input when the output of `last_layer` is zero, as with a residual sum."""
    with _trying(module) as hooks:
        if last_layer is not None:
            hooks.enter_context(last_layer.register_forward_hook(lambda layer, inputs, output: 0 * output))
        x = _tokens(module, width)
        change = first_output(module(x.clone())) - first_output(module(-x))
        return (change * x > 0).float().mean().item() > 0.8
    return None


def computes_attention(module: nn.Module, width: int) -> bool | None:
    """Whether it calls torch's attention function, or takes a softmax over pairs of tokens."""
    recorder, finished = _Recorder(), False
    with _trying(module):
        _call(module, _tokens(module, width), recorder)
        finished = True
    for function, tensors in recorder.calls:
        over_pairs = function == "softmax" and tensors[0].shape[-2:] == (_TOKENS, _TOKENS)
        if over_pairs or function == "scaled_dot_product_attention":
            return True
    return False if finished else None


def takes_channels_last(module: nn.Module, width: int) -> bool:
    """Whether it maps [batch, tokens, width] to the same shape. Convolutions do so only if the module transposes."""
    with _trying(module):
        x = _tokens(module, width, count=width + 1)
        return first_output(_call(module, x, _Recorder())).shape == x.shape
    return False


def calls_its_layers(module: nn.Module) -> bool | None:
    """False if it multiplies by the weight of one of its children, instead of calling that linear layer.

    The first projections come early, so the answer is usually known before the module needs its other inputs.
    """
    layers = list(linear_layers(module).values())
    own_layers = [child for child in module.children() if child in layers]
    called, recorder = set[nn.Module](), _Recorder()
    for tokens in ((_TOKENS,), (4, 4)):  # some vision models keep their tokens in a grid
        with _trying(module) as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, inputs: called.add(layer)))
            x = _tokens(module, in_features(own_layers[0]))
            _call(module, x.unflatten(1, tokens), recorder)
        if called:
            break
    used = {id(tensor) for _, tensors in recorder.calls for tensor in tensors}
    if any(id(layer.weight) in used for layer in own_layers if layer not in called):
        return False
    return True if called else None


class _Recorder(TorchFunctionMode):
    """Records the name and the tensor arguments of each torch function that computes tensors."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, list[Tensor]]] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if _tensors_in(result):  # a look at a weight's shape or type is not a use of the weight
            self.calls.append((function.__name__, _tensors_in([*args, *(kwargs or {}).values()])))
        return result


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def _call(module: nn.Module, x: Tensor, recorder: _Recorder) -> Any:
    """Passes None for the other required arguments, which masks and caches usually accept."""
    _, *others = inspect.signature(module.forward).parameters.values()
    required = [each for each in others if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD]
    with recorder:
        return module(x, *[None] * len(required))


@contextmanager
def _trying(module: nn.Module) -> Iterator[ExitStack]:
    """Evaluation mode without gradients. Afterwards the modes, the random state and the hooks are as before."""
    keep_differentiable(module)
    modes = {each: each.training for each in module.modules()}
    try:
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]), ExitStack() as hooks:
            module.eval()
            yield hooks
    finally:
        for each, mode in modes.items():
            each.training = mode


def _tokens(module: nn.Module, width: int, count: int = _TOKENS) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(1, count, width, generator=generator, device="cpu").to(weight_like(module))
