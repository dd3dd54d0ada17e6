"""Probes of a model's code: a few numbers that say what it computes, however it is spelled.

`oqc.records.code` compares them. They are taken on the CPU in float64, with weights and inputs from NumPy's
`RandomState`, whose stream never changes, so that every machine and release gets the same numbers.
"""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oqc.config.settings import FFNSettings, ModelSettings, Settings
from oqc.layers.feed_forward import FeedForward
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.classifier import Classifier, undecayed_names
from oqc.models.matching import build_deep_vit, ffn_factory, seeded
from oqc.records.code import Probes, changed_parts, probe_key
from oqc.records.identity import identity

# Small inputs show an epsilon, and large ones a clamp.
_SCALES = (0.01, 1, 30)
# Generators may differ between these, so what a seed draws is compared only where they are equal.
GENERATORS = (torch.__version__.partition("+")[0], timm.__version__, np.__version__, platform.machine())


def probe_outputs(settings: Settings, model: Classifier) -> Probes:
    """What decides whether stored weights still mean the same. `model` is untrained, and is left as it is."""
    if settings.adapter:
        return {probe_key("adapter", _values(settings, "adapter."), _shape(model.head)): _adapter(settings, model)}
    make, x, conditions = _layer(settings, model)
    with torch.no_grad(), exact():
        logits = (filled(backbone).eval()(_images()) for backbone in _backbones())
        backbone = {probe_key("backbone"): summary(logits)}

    @torch.no_grad()
    def outputs() -> list[float]:
        layer = filled(make()).eval()
        return summary(layer(scale * x()) for scale in _SCALES)

    return _in_float64_if_possible("layer", conditions, outputs) | backbone


def probe_learning(settings: Settings, model: Classifier) -> Probes:
    """What else a Deep-ViT's training depends on: gradients, auxiliary loss, decay, starting weights, noise."""
    if settings.adapter:
        return {}
    make, x, conditions = _layer(settings, model)

    def gradients() -> list[float]:
        layer = filled(make()).eval()
        inputs = [(scale * x()).requires_grad_() for scale in _SCALES]
        tensors = [_gradients(layer(each), [each, *layer.parameters()]) for each in inputs]
        if layers := aux_layers(layer):
            layer.train()(inputs[1])
            loss = torch.as_tensor(aux_loss(layers))
            tensors += [loss, _gradients(loss, [inputs[1], *layer.parameters()])] if loss.requires_grad else [loss]
        return summary(tensors)

    def start(drawn: Iterator[nn.Module]) -> list[float]:
        layer = next(drawn).train()
        return summary([flat(layer.parameters()), layer(x())])

    # Twice, as a layer that ignores the seed would differ from itself in every run.
    starts = []
    for _ in range(2):
        with seeded(0):
            drawn = iter([make(), make()])  # as a run draws them, in float32; a try in float64 spoils one
        starts.append(_in_float64_if_possible("layer's start", [conditions, GENERATORS], partial(start, drawn)))
    backbone, undecayed = _backbones()[0], undecayed_names(model)
    decays = torch.tensor([name not in undecayed for name, _ in model.named_parameters()])
    with exact():
        weights = summary([flat(backbone.parameters())])
        factors = noise(2, len(backbone.drop_path_rates))
        logits = filled(backbone).train()(_images(), factors)
        backward = summary([_gradients(logits, backbone.parameters()), torch.tensor(backbone.drop_path_rates)])
    return {
        **_in_float64_if_possible("layer's gradient", conditions, gradients),
        **({} if changed_parts(*starts) else starts[0]),
        probe_key("weight decay", conditions): summary([decays]),
        probe_key("backbone", "in training"): backward,
        probe_key("backbone's start", GENERATORS): weights,
    }


def _layer(settings: Settings, model: Classifier) -> tuple[Callable[[], nn.Module], Callable[[], Tensor], list[Any]]:
    """How to make the run's layer in its plain form and an input for it, and what the two depend on."""
    assert settings.model and settings.ffn and model.hidden
    width, side = settings.model.width, settings.dataset.image_size // settings.model.patch_size
    factory = partial(ffn_factory(settings.ffn, width, (side, side)), model.hidden)

    def make() -> nn.Module:
        layer = factory()
        for module in layer.modules():
            if isinstance(module, FeedForward):
                module.factored = False
        return layer

    # The matched width is no condition: a layer that now gets another one has changed.
    conditions = [_values(settings, "ffn.", "model."), side, _shape(model.head)]
    return make, partial(noise, 2, side * side, width), conditions


def _in_float64_if_possible(part: str, conditions: list[Any], probe: Callable[[], list[float]]) -> Probes:
    """A user's kernel may take float32 alone. Its rounding is then known only on this kind of CPU."""
    try:
        with exact():
            return {probe_key(part, conditions): probe()}
    except (RuntimeError, TypeError, AssertionError):
        with seeded(0):
            return {probe_key(part, conditions, GENERATORS, torch.backends.cpu.get_cpu_capability()): probe()}


def _backbones() -> list[Classifier]:
    """The same for every run, so that any two rows can be held against each other."""
    ffn = FFNSettings.model_validate({"name": "probe", "_target_": "torch.nn.Identity", "hidden": 1})
    shape = {"depth": 2, "width": 8, "heads": 2, "patch_size": 2, "mlp_ratio": 1, "match_tolerance": 1}
    shared: dict[str, Any] = shape | {"name": "probe", "readout_init": -2, "drop_path": 0.1}
    models = [ModelSettings(**shared, readout="penultimate"), ModelSettings(**shared, readout="last")]
    with seeded(0):
        return [build_deep_vit(model, ffn, 3, img_size=4) for model in models]


@torch.no_grad()
def _adapter(settings: Settings, model: Any) -> list[float]:
    """The backbone keeps its pretrained weights, which its own fingerprint covers."""
    assert settings.adapter
    model = deepcopy(model).eval()
    with exact():
        filled(nn.ModuleList([model.head, *([] if settings.adapter.kind == "full" else model.trained.values())]))
        return summary([model(_images()[:1])])


def _values(settings: Settings, *groups: str) -> dict[str, Any]:
    return {key: value for key, value in identity(settings).items() if key.startswith(groups)}


def _shape(head: nn.Module) -> list[int]:
    return list(next(head.parameters()).shape)


def _images() -> Tensor:
    return (noise(2, 3, 4, 4) * 64 + 128).clamp(0, 255).to(torch.uint8)


def _gradients(output: Tensor, inputs: Iterable[Tensor]) -> Tensor:
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    return flat(torch.autograd.grad(output, wanted, noise(*output.shape, seed=1), materialize_grads=True))


def noise(*shape: int, seed: int = 0) -> Tensor:
    return torch.from_numpy(np.asarray(np.random.RandomState(seed).standard_normal(shape), np.float32))


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0), *(tensor.detach().flatten() for tensor in tensors)])


def filled(module: nn.Module) -> Any:
    """Its stored tensors, filled in their order, so that their names do not count. Buffers may be variances."""
    for place, tensor in enumerate(module.state_dict(keep_vars=True).values()):
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            values = noise(*tensor.shape, seed=place + 2) * float(np.prod(tensor.shape[1:])) ** -0.5
            tensor.detach().copy_(values if isinstance(tensor, nn.Parameter) else values.abs())
    return module


def summary(tensors: Iterable[Tensor]) -> list[float]:
    """Three numbers for each: the logarithm of its size, and two random projections of its direction."""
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
    with seeded(0), torch.compiler.set_stance("force_eager"), _Float64():
        yield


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
