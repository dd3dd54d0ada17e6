"""What a module is made of: its children, its linear layers and their widths."""

from typing import Any

import torch
from torch import Tensor, nn

from oqc.adapters.families import NOT_TRAINABLE
from oqc.adapters.modules import Adapter
from oqc.layers.geometry import float32_or_wider


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def children(module: nn.Module) -> dict[str, nn.Module]:
    """Leaves out our own adapters, so that a second call finds the same places as the first."""
    return {
        name: child
        for name, child in module.named_children()
        if name not in NOT_TRAINABLE and not isinstance(child, Adapter)
    }


def is_linear(module: nn.Module) -> bool:
    """Includes GPT-2's `Conv1D`, and the layers of peft and of quantization libraries."""
    return all(hasattr(module, name) for name in ("in_features", "out_features", "weight")) or hasattr(module, "nf")


def linear_layers(module: nn.Module, path: str = "") -> dict[str, nn.Module]:
    """The linear layers at any depth, by their paths within `module`."""
    if is_linear(module):
        return {path: module}
    layers: dict[str, nn.Module] = {}
    for name, child in children(module).items():
        layers |= linear_layers(child, join(path, name))
    return layers


def in_features(layer: Any) -> int:
    if isinstance(layer, nn.MultiheadAttention):
        return layer.embed_dim
    return layer.nx if hasattr(layer, "nf") else layer.in_features


def out_features(layer: Any) -> int:
    if isinstance(layer, nn.MultiheadAttention):  # of its fused query, key and value
        return 3 * layer.embed_dim
    return layer.nf if hasattr(layer, "nf") else layer.out_features


def has_matrices(module: nn.Module) -> bool:
    """False for norms, dropout and activations."""
    return is_linear(module) or _owns_matrices(module) or any(map(has_matrices, children(module).values()))


def _owns_matrices(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in module.parameters(recurse=False))


def without_wrappers(module: nn.Module) -> nn.Module:
    """The smallest module that holds all matrices of `module`. Wrappers often add a norm or the residual."""
    inner = [child for child in children(module).values() if has_matrices(child)]
    if len(inner) != 1 or _owns_matrices(module) or is_linear(inner[0]) or isinstance(inner[0], nn.ModuleList):
        return module
    return without_wrappers(inner[0])


def weight_like(module: nn.Module) -> Tensor:
    """An empty tensor with the device of `module`, and the widest floating-point type of its matrices."""
    weight = max(module.parameters(), key=lambda each: (each.is_floating_point(), each.ndim > 1, each.itemsize))
    return torch.empty(0, device=weight.device, dtype=weight.dtype if weight.is_floating_point() else None)


def float32_like(module: nn.Module) -> Tensor:
    """As `weight_like`, in float32 or wider. In 16 bits small updates vanish, and AdamW divides by zero."""
    return float32_or_wider(weight_like(module))
