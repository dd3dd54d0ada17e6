"""Making the adapters that a recipe asks for, and putting them in their places."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from oqc.adapters.attach import attach, attach_to_weight
from oqc.adapters.checkpointing import allow_checkpointing
from oqc.adapters.choose import BY_HAND, Choice, Named, choose
from oqc.adapters.modules import Adapter, Bottleneck, ComplementAdapter, CrossModal, LoRA, Place
from oqc.adapters.recipe import Recipe
from oqc.adapters.sublayers import Site, code_words, features, is_linear, weight_like
from oqc.adapters.towers import Tower
from oqc.errors import OQCError
from oqc.layers.hosts import ACTIVATIONS


@dataclass(frozen=True)
class Planned:
    site: Site
    adapter: Adapter


@torch.inference_mode(False)
def plan(model: nn.Module, towers: Sequence[Tower[Any]], recipe: Recipe) -> list[Planned]:
    """All that can fail. The model stays as it is."""
    chosen, paths = choose(towers, recipe), {module: path for path, module in model.named_modules()}
    made = _paired(chosen, recipe) if recipe.kind == "cross_modal" else _single(chosen, recipe)
    planned: dict[nn.Module, Planned] = {}
    for choice, point, site, adapter in made:
        path = paths[site.host]
        if hasattr(site.host, "adapter") or site.host in planned:
            raise OQCError(f"Layer {choice.index} has an adapter already, at {path}. Choose other layers.")
        if "forward" in vars(site.host) or "forward" in vars(site.source):
            raise OQCError(f"The forward method of {path} was replaced, as by a device_map. Add adapters before that.")
        adapter.place = Place(recipe.kind, choice.tower, choice.index, point, choice.size)
        planned[site.host] = Planned(site, adapter.to(weight_like(site.host)))
    return list(planned.values())


def insert(model: nn.Module, planned: Sequence[Planned]) -> list[Adapter]:
    owners = {child: module for module in model.modules() for child in module.children()}
    for each in planned:
        host = each.site.host
        if isinstance(each.adapter, LoRA) and isinstance(host, nn.MultiheadAttention):
            attach_to_weight(host, each.adapter, "in_proj_weight")
        elif isinstance(each.adapter, LoRA) and _reads_weights(owners[host]):
            attach_to_weight(host, each.adapter, "weight")
        else:
            attach(host, each.adapter, each.site.source)

    # In evaluation these would hand their weights to one fused kernel, and call none of their modules.
    for module in model.modules():
        fuses = isinstance(module, nn.TransformerEncoderLayer | nn.TransformerEncoder)
        if fuses and any(isinstance(inner, Adapter) for inner in module.modules()):
            setattr(module, "use_nested_tensor" if hasattr(module, "layers") else "activation_relu_or_gelu", False)
    allow_checkpointing(model)
    return [each.adapter for each in planned]


def _reads_weights(owner: nn.Module) -> bool:
    """Whether it may multiply by a child's weight itself, and not call the child, as EVA and torchvision's Swin do."""
    words = code_words(owner)
    functional = "weight" in words and bool(words & {"linear", "bias"})
    return functional or isinstance(owner, nn.MultiheadAttention)


def _single(chosen: list[list[Choice]], recipe: Recipe) -> Iterator[tuple[Choice, str, Site, Adapter]]:
    for choice in (choice for tower in chosen for choice in tower):
        for point, site in (_lora_sites if recipe.kind == "lora" else _sublayer_sites)(choice, recipe):
            try:
                yield choice, point, site, _make(recipe, site, choice.size)
            except ValueError as error:
                raise OQCError(f"Cannot adapt layer {choice.index}: {error}") from error


def _make(recipe: Recipe, site: Site, size: int) -> Adapter:
    options = recipe.options
    if recipe.kind == "lora":
        return LoRA(*features(site.host), size, options["alpha"] or size, transposed=hasattr(site.host, "nf"))
    if recipe.kind == "oqc":
        return ComplementAdapter(site.width, size, **{key: options[key] for key in ("project", "gate", "gate_init")})
    act_layer = ACTIVATIONS[options["activation"]]
    return Bottleneck(site.width, size, parallel=recipe.kind == "parallel", scale=options["scale"], act_layer=act_layer)


def _sublayer_sites(choice: Choice, recipe: Recipe) -> Iterator[tuple[str, Site]]:
    layer, reads_x = choice.layer, recipe.kind in ("parallel", "oqc")
    if isinstance(layer, Named):
        if reads_x and is_linear(layer.module) and features(layer.module)[0] != layer.width:
            raise OQCError(f"{recipe.kind} needs places with one width in and out, unlike {layer.path}.")
        yield layer.path, Site(layer.module, layer.module, layer.width)
        return
    for point in recipe.options["at"]:
        if (site := layer.site(point)) is None:
            raise OQCError(f"Found no module that gives the {point} of {layer.path} before the residual. {BY_HAND}")
        yield point, site if reads_x else Site(site.host, site.host, site.width)


def _lora_sites(choice: Choice, recipe: Recipe) -> Iterator[tuple[str, Site]]:
    """A fused qkv gets one pair, under the first point that names it."""
    layer, labels = choice.layer, dict[nn.Module, str]()
    if isinstance(layer, Named):
        if not is_linear(layer.module):
            raise OQCError(f"lora needs linear layers as places, unlike {layer.path}.")
        labels[layer.module] = layer.path
    else:
        for point in recipe.options["at"]:
            # AFBO's grouped maps hold no matrix of the widths that they map between.
            if not (linears := [each for each in layer.linears(point) if not hasattr(each, "dense_weight")]):
                raise OQCError(f"{layer.path} has no linear layer for at=[{point}]. {BY_HAND}")
            for number, linear in enumerate(linears):
                labels.setdefault(linear, point if len(linears) == 1 else f"{point}{number}")
    for linear, label in labels.items():
        yield label, Site(linear, linear, features(linear)[1])


def _paired(chosen: list[list[Choice]], recipe: Recipe) -> Iterator[tuple[Choice, str, Site, Adapter]]:
    """From the top. The lower layers of the deeper tower have no partner, and stay as they are."""
    if len(chosen) != 2:
        names = ", ".join(tower[0].tower for tower in chosen)
        raise OQCError(f"cross_modal ties two towers, and got {names}. Name two in size={{...}} or places={{...}}.")
    if recipe.layers is not None and len(chosen[0]) != len(chosen[1]):
        raise OQCError("cross_modal needs as many layers of one tower as of the other.")
    options = {"scale": recipe.options["scale"], "act_layer": ACTIVATIONS[recipe.options["activation"]]}
    for pair in zip(*(sorted(tower, key=lambda choice: -choice.index) for tower in chosen), strict=False):
        if (size := pair[0].size) != pair[1].size:
            raise OQCError(
                f"cross_modal needs one bottleneck in both towers, not {size} and {pair[1].size}. Give size."
            )
        shared = nn.Linear(size, size)
        for choice in pair:
            block, width = choice.layer.module, choice.layer.width
            if isinstance(block, nn.ModuleList):
                raise OQCError(f"No module computes the whole block {choice.layer.path}. {BY_HAND}")
            adapter = CrossModal(width, shared, stores_shared=choice is pair[0], **options)
            yield choice, "block", Site(block, block, width), adapter
