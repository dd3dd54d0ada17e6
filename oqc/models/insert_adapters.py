"""Putting adapters into a model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from oqc.config.settings import AdapterSettings
from oqc.errors import OQCError
from oqc.layers.adapters import Adapted, Bottleneck, ComplementAdapter, attach
from oqc.layers.hosts import ACTIVATIONS
from oqc.models.adapted_classifier import AdaptedClassifier, Backbone
from oqc.models.blocks import Block, choose_blocks, find_blocks
from oqc.models.lora import add_lora

M = TypeVar("M", bound=nn.Module)


def add_complements(
    model: M,
    *,
    reduction_factor: int | Sequence[int] = 16,
    size: int | Sequence[int] | None = None,
    layers: Sequence[int] | None = None,
    gate: str = "scalar",
    freeze: bool = False,
) -> M:
    """Give a ViT of timm or transformers a complement beside each MLP, in place. Returns `model`.

    Its weights keep their names, and its outputs stay exactly the same until it trains. The bottleneck is
    `size`, else width // `reduction_factor`: one number, or one for each of `layers`. With `freeze`, only the
    complements and the classifier train.
    """
    chosen = choose_blocks(model, layers, reduction_factor, size)
    added = _add_adapters(chosen, ["ffn"], partial(ComplementAdapter, gate=gate))
    if freeze:
        model.requires_grad_(False)
        head = getattr(model, "get_classifier", lambda: getattr(model, "classifier", ()))()
        for module in (*added.values(), *(head if isinstance(head, tuple) else [head])):
            module.requires_grad_(True)
    return model


def _add_adapters(
    chosen: list[tuple[Block, int]], points: Sequence[str], make: Callable[[int, int], nn.Module]
) -> dict[str, nn.Module]:
    places = [(block, size, point) for block, size in chosen for point in points]
    # All are made before any is attached, so that an error leaves the model as it was.
    adapters = {}
    for block, size, point in places:
        if isinstance(block.module.get_submodule(block.sublayers[point]), Adapted):
            raise OQCError(f"Layer {block.index} has an adapter already. Choose other layers.")
        try:
            adapters[f"layer{block.index}_{point}"] = make(len(block.norm_gain), size).to(block.norm_gain)
        except ValueError as error:
            raise OQCError(f"Cannot adapt layer {block.index}: {error}") from error
    for (block, _, point), adapter in zip(places, adapters.values(), strict=True):
        attach(block.module, block.sublayers[point], adapter)
    return adapters


@torch.inference_mode(False)
def adapt(backbone: Backbone, settings: AdapterSettings, classes: int) -> AdaptedClassifier:
    # The head is drawn first, so that for one seed every adapter starts as the same function.
    model = AdaptedClassifier(backbone, classes, [block.module for block in find_blocks(backbone.network)])
    model.backbone.requires_grad_(settings.kind == "full")
    if settings.kind == "full":
        model.trained = {"backbone": model.backbone}
    elif settings.kind != "none":
        model.trained = _insert(model.backbone, settings)

    idle = _idle_parameters(model)
    if idle and settings.kind != "full":
        raise OQCError(
            f"{backbone.name} never calls {next(iter(idle))}, so it would not train. Choose another adapter or place."
        )
    for parameter in idle.values():  # such as a mask token; DDP would wait for its gradient
        parameter.requires_grad_(False)
    return model.train()


def _insert(network: nn.Module, settings: AdapterSettings) -> dict[str, nn.Module]:
    chosen = choose_blocks(network, settings.layers, settings.reduction_factor, settings.size)
    points = settings.at or []
    if settings.kind == "lora":
        return {
            f"layer{block.index}_{label}": matrices
            for block, rank in chosen
            for label, matrices in add_lora(block, points, rank, settings.alpha).items()
        }
    if settings.kind == "oqc":
        options = settings.model_dump(include={"project", "gate", "gate_init"})
        return _add_adapters(chosen, points, partial(ComplementAdapter, **options))
    assert settings.activation is not None and settings.scale is not None
    make = partial(
        Bottleneck,
        parallel=settings.kind == "parallel",
        scale=settings.scale,
        act_layer=ACTIVATIONS[settings.activation],
    )
    return _add_adapters(chosen, points, make)


@torch.enable_grad()
def _idle_parameters(model: AdaptedClassifier) -> dict[str, nn.Parameter]:
    """Those that are meant to train, but that the logits do not depend on."""
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    size = model.origin.image_size
    logits = model.eval()(torch.zeros(1, 3, size, size))
    gradients = torch.autograd.grad(logits.sum(), list(trainable.values()), allow_unused=True)
    return {name: trainable[name] for name, gradient in zip(trainable, gradients, strict=True) if gradient is None}
