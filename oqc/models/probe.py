"""Probes of a model's code: a few numbers that say what it computes, however it is spelled.

`oqc.records.code` compares them. They are taken on the CPU in float64, with weights and inputs from NumPy's
`RandomState`, whose stream never changes, so that every machine and release gets the same numbers.
"""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oqc.config.settings import Settings
from oqc.layers.feed_forward import FeedForward
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.base import undecayed_names
from oqc.models.seeding import seeded
from oqc.records.code import Probes, changed_parts, probe_key
from oqc.records.identity import identity

# Small inputs show an epsilon, and large ones a clamp.
_SCALES = (0.01, 1, 30)
_STEPS = 4
# Generators may differ between these, so what a seed draws is compared only where they are equal.
GENERATORS = (torch.__version__.partition("+")[0], timm.__version__, np.__version__, platform.machine())


@dataclass(frozen=True)
class LayerUnderProbe:
    """A run's feed-forward layer, by itself."""

    factory: Callable[[], nn.Module]
    shape: tuple[int, ...]  # the shape of an input
    conditions: list[Any]  # the settings behind both, except the hidden width: a new width counts as a change

    def outputs(self) -> Probes:
        """Probe the forward pass, which decides whether stored weights still mean the same."""

        @torch.no_grad()
        def probe() -> list[float]:
            layer = filled(self._make()).eval()
            return summary(layer(scale * noise(*self.shape)) for scale in _SCALES)

        return _in_float64_if_possible("layer", self.conditions, probe)

    def learning(self) -> Probes:
        """Probe what else training depends on: gradients, auxiliary loss, initial weights, noise and state."""
        return {
            **_in_float64_if_possible("layer's gradient", self.conditions, self._gradients),
            **self._as_initialized("layer's start", self._initial_state),
            **self._as_initialized("layer's first steps", self._first_steps),
        }

    def _make(self) -> nn.Module:
        layer = self.factory()
        for module in layer.modules():
            if isinstance(module, FeedForward):
                module.factored = False
        return layer

    def _gradients(self) -> list[float]:
        layer = filled(self._make()).eval()
        inputs = [(scale * noise(*self.shape)).requires_grad_() for scale in _SCALES]
        tensors = [gradients(layer(each), [each, *layer.parameters()]) for each in inputs]
        if layers := aux_layers(layer):
            layer.train()(inputs[1])
            loss = torch.as_tensor(aux_loss(layers))
            tensors += [loss, gradients(loss, [inputs[1], *layer.parameters()])] if loss.requires_grad else [loss]
        return summary(tensors)

    def _as_initialized(self, part: str, probe: Callable[[nn.Module], list[float]]) -> Probes:
        """Probe a new layer twice. If the results differ, the layer ignores the seed, and we keep neither."""

        def take() -> Probes:
            with seeded(0):  # in float32, as in a run. The second is for a retry if float64 fails
                drawn = iter([self._make(), self._make()])
            return _in_float64_if_possible(part, [self.conditions, GENERATORS], lambda: probe(next(drawn).train()))

        first = take()
        return {} if changed_parts(first, take()) else first

    def _initial_state(self, layer: nn.Module) -> list[float]:
        return summary([flat(layer.parameters()), layer(noise(*self.shape))])

    def _first_steps(self, layer: nn.Module) -> list[float]:
        """Train for a few steps. That shows what zero-initialized weights hide, and any state that the layer keeps."""
        trained, outputs = [weight for weight in layer.parameters() if weight.requires_grad], []
        for step in range(_STEPS):
            outputs.append(layer(x := noise(*self.shape, seed=step).requires_grad_()))
            upstream = noise(*outputs[-1].shape, seed=step + 1)
            if not outputs[-1].requires_grad:  # the layer was dropped by chance
                continue
            slopes = torch.autograd.grad(outputs[-1], [*trained, x], upstream, materialize_grads=True)[:-1]
            norm = flat(slopes).norm() + 1e-12
            for weight, slope in zip(trained, slopes, strict=True):
                weight.detach().sub_(0.1 * slope / norm)
        return summary([flat(outputs[1:]), layer.eval()(noise(*self.shape))])


def probe_weight_decay(model: nn.Module, conditions: list[Any]) -> Probes:
    undecayed = undecayed_names(model)
    decays = torch.tensor([name not in undecayed for name, _ in model.named_parameters()])
    return {probe_key("weight decay", conditions): summary([decays])}


def identity_of(settings: Settings, *groups: str) -> dict[str, Any]:
    return {key: value for key, value in identity(settings).items() if key.startswith(groups)}


def _in_float64_if_possible(part: str, conditions: list[Any], probe: Callable[[], list[float]]) -> Probes:
    """A user's kernel may accept only float32. Its probe is then compared only on this kind of CPU."""
    try:
        with exact():
            return {probe_key(part, conditions): probe()}
    except (RuntimeError, TypeError, AssertionError):
        with seeded(0):
            return {probe_key(part, conditions, GENERATORS, torch.backends.cpu.get_cpu_capability()): probe()}


def gradients(output: Tensor, inputs: Iterable[Tensor]) -> Tensor:
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    return flat(torch.autograd.grad(output, wanted, noise(*output.shape, seed=1), materialize_grads=True))


def noise(*shape: int, seed: int = 0) -> Tensor:
    return torch.from_numpy(np.asarray(np.random.RandomState(seed).standard_normal(shape), np.float32))


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().flatten() for tensor in tensors)])


def filled(module: nn.Module) -> Any:
    """Fill the tensors by position, so that names do not matter. Buffers stay positive, as they may be variances."""
    for place, tensor in enumerate(module.state_dict(keep_vars=True).values()):
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            values = noise(*tensor.shape, seed=place + 2) * float(np.prod(tensor.shape[1:])) ** -0.5
            tensor.detach().copy_(values if isinstance(tensor, nn.Parameter) else values.abs())
    return module


def summary(tensors: Iterable[Tensor]) -> list[float]:
    """Reduce each tensor to three numbers: the logarithm of its norm, and two random projections of its direction."""
    numbers: list[float] = []
    for tensor in tensors:
        values = np.arcsinh(np.nan_to_num(tensor.detach().double().flatten().numpy()))
        size = np.linalg.norm(values) + 1e-12
        directions = np.random.RandomState(0).standard_normal((2, len(values)))
        numbers += [np.log(size), *(directions @ values / size)]
    return [round(float(number), 8) for number in numbers]


@contextmanager
def exact() -> Iterator[None]:
    """Inside, all arithmetic is eager and in float64, whatever the code casts to, and draws come from seed 0."""
    with seeded(0), torch.compiler.set_stance("force_eager"), _one_thread(), _Float64():
        yield


@contextmanager
def _one_thread() -> Iterator[None]:
    """In float64 a depthwise convolution is one operation for each channel. On busy cores, threads wait at each."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _Float64(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.float, Tensor.half, Tensor.bfloat16):
            return args[0].double().clone()
        return _widened(function(*_widened(args), **{key: _widened(value) for key, value in (kwargs or {}).items()}))


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64:
        if not value.is_leaf:
            return value.double()
        value.data = value.data.double()  # in place, as it may be a weight or be written to
    return value
