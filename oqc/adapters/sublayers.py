"""Recognizing attention and feed-forward layers, and finding the module that gives their output."""

import inspect
from dataclasses import dataclass

from torch import nn

from oqc.adapters import trials
from oqc.adapters.families import (
    ATTENTION,
    CONVOLUTIONAL_FEED_FORWARD,
    EXPERTS,
    FEED_FORWARD,
    ONLY_IN_ATTENTION,
    RESIDUAL_ARGUMENT,
    is_projection,
)
from oqc.adapters.structure import children, in_features, is_linear, linear_layers, out_features


@dataclass(frozen=True)
class Site:
    """An adapter corrects the output of `target`. The adapter's x is the input of `source`."""

    target: nn.Module
    source: nn.Module
    width: int


def is_attention(name: str, module: nn.Module) -> bool:
    if isinstance(module, nn.MultiheadAttention):
        return True
    if isinstance(module, nn.ModuleList) or is_linear(module):
        return False
    layers = linear_layers(module)
    if len(layers) < 2 and not any(isinstance(each, nn.MultiheadAttention) for each in module.modules()):
        return False
    if ATTENTION.fits(name.rpartition(".")[2], module) or _has_heads(module):
        return True
    if any(path.lower() in ONLY_IN_ATTENTION for path in layers):
        return True
    return not FEED_FORWARD.fits(name, module) and _behaves_like_attention(module, list(layers.values()))


def _has_heads(module: nn.Module) -> bool:
    """It stores the number or the size of its heads, or has one module for each head."""
    numbers = [name for name, value in vars(module).items() if type(value) is int]
    return any("head" in name for name in numbers) or isinstance(getattr(module, "heads", None), nn.ModuleList)


def _behaves_like_attention(module: nn.Module, layers: list[nn.Module]) -> bool:
    """For a module whose names say nothing. If it cannot run by itself, the shapes of its projections decide."""
    if not layers:
        return False
    shapes_fit = _has_qkv_shapes(layers) and not _has_convolutions(module)
    # A whole block computes attention too, but its children are more than single projections.
    if not shapes_fit and any(len(linear_layers(child)) > 1 for child in children(module).values()):
        return False
    answer = trials.computes_attention(module, in_features(layers[0]))
    return shapes_fit if answer is None else answer


def _has_qkv_shapes(layers: list[nn.Module]) -> bool:
    """Three projections of the same shape, or one that is three times as wide, and at most one layer more."""
    shapes = [(in_features(layer), out_features(layer)) for layer in layers]
    if len(shapes) == 2:
        return max(outputs for _, outputs in shapes) == 3 * max(inputs for inputs, _ in shapes)
    return len(shapes) <= 4 and any(shapes.count(shape) >= 3 for shape in shapes)


def _has_convolutions(module: nn.Module) -> bool:
    return any(isinstance(each, nn.Conv1d | nn.Conv2d) for each in module.modules())


def attention_width(attention: nn.Module) -> int:
    layers = linear_layers(attention)
    outputs = [layer for path, layer in layers.items() if is_projection(path, "output")] or list(layers.values())
    return out_features(outputs[-1])


def could_be_feed_forward(name: str, module: nn.Module, width: int) -> bool:
    if is_linear(module) or isinstance(module, nn.ModuleList):
        return False
    layers = linear_layers(module).values()
    if len(layers) >= 2 and any(out_features(layer) == width for layer in layers):
        return True
    # The weights may also be plain tensors, as with stacked experts, or convolutions.
    if not FEED_FORWARD.fits(name):
        return False
    if layers or not _has_convolutions(module) or type(module).__name__ in CONVOLUTIONAL_FEED_FORWARD:
        return True
    return trials.takes_channels_last(module, width)


def has_experts(module: nn.Module) -> bool:
    return any(EXPERTS.fits(path) for path, _ in module.named_modules())


def output_layer(parts: list[nn.Module], width: int) -> nn.Module | None:
    """The linear layer that gives the output of a sublayer made of `parts`. A mixture of experts has none."""
    if any(map(has_experts, parts)):
        return None
    layers = [each for part in parts for each in linear_layers(part).items()]
    fitting = [(path, layer) for path, layer in layers if out_features(layer) == width]
    named = [layer for path, layer in fitting if is_projection(path, "output")]
    narrowing = [layer for _, layer in fitting if in_features(layer) != width]
    candidates = named or narrowing or [layer for _, layer in fitting]
    return candidates[-1] if candidates else None


def adds_residual(module: nn.Module, last_layer: nn.Module | None, width: int) -> bool:
    if any(map(RESIDUAL_ARGUMENT.fits, inspect.signature(module.forward).parameters)):
        return True
    if (passes_on := trials.passes_input_on(module, last_layer, width)) is not None:
        return passes_on
    # It cannot run by itself. A sublayer that has its own norm usually has its own residual sum too, as in BERT.
    norms = [each for each in module.modules() if "Norm" in type(each).__name__]
    return any(weight.shape == (width,) for norm in norms for weight in norm.parameters())
