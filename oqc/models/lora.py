"""LoRA, through peft."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeVar

from torch import nn

from oqc.errors import OQCError
from oqc.models.blocks import Block

M = TypeVar("M", bound=nn.Module)


def _peft() -> ModuleType:
    try:
        import peft
    except ImportError as error:
        raise OQCError("LoRA needs peft. Install oqc with its adapters extra.") from error
    return peft


def add_lora(block: Block, points: Sequence[str], rank: int, alpha: float | None) -> dict[str, nn.Module]:
    """Returns the new matrices by point. A fused qkv gets one pair, under the first point that names it."""
    targets: dict[str, str] = {}
    for point in points:
        if not (names := block.linears(point)):
            raise OQCError(f"Layer {block.index} has no linear layer for adapter.at=[{point}]. Choose other places.")
        for number, name in enumerate(names):
            targets.setdefault(name, point if len(names) == 1 else f"{point}{number}")
    peft = _peft()
    config = peft.LoraConfig(r=rank, lora_alpha=alpha or rank, target_modules=list(targets))
    peft.inject_adapter_in_model(config, block.module)
    matrices: dict[str, nn.Module] = {}
    for name, label in targets.items():
        layer: Any = block.module.get_submodule(name)
        matrices[label] = nn.ModuleDict({"down": layer.lora_A["default"], "up": layer.lora_B["default"]})
    return matrices


def merge_lora(model: M) -> M:
    """Add each LoRA update to its weight and put the plain layer back, so that it costs nothing. Returns `model`."""
    kind = _peft().tuners.lora.LoraLayer
    layers: dict[str, Any] = {name: module for name, module in model.named_modules() if isinstance(module, kind)}
    if not layers:
        raise OQCError("The model has no LoRA layers. Other adapters are not linear, and cannot be merged.")
    for name, layer in layers.items():
        layer.merge()
        model.set_submodule(name, layer.get_base_layer())
    return model
