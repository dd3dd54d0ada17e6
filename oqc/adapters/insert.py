"""Building the adapters that a recipe asks for, and putting them in their places."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from oqc.adapters.attach import attach, attach_to_weight, detach
from oqc.adapters.checkpointing import allow_checkpointing
from oqc.adapters.choose import Choice, choose
from oqc.adapters.families import USES_WEIGHTS_DIRECTLY, is_users
from oqc.adapters.modules import Adapter, Bottleneck, ComplementAdapter, CrossModal, LoRA, Place
from oqc.adapters.places import NamedModule, ask_for_places
from oqc.adapters.quantized import exempt_from_quantizing
from oqc.adapters.recipe import Recipe
from oqc.adapters.structure import float32_like, in_features, is_linear, out_features
from oqc.adapters.sublayers import Site
from oqc.adapters.towers import Tower
from oqc.adapters.trials import calls_its_layers
from oqc.errors import OQCError
from oqc.layers.hosts import ACTIVATIONS


@dataclass(frozen=True)
class Planned:
    site: Site
    adapter: Adapter
    weight_name: str | None  # the weight that LoRA must update, where its layer is never called

    @cached_property
    def weights(self) -> list[nn.Parameter]:
        return list(self.adapter.parameters())

    def attach(self) -> None:
        if self.weight_name:
            attach_to_weight(self.site.target, self.adapter, self.weight_name)
        else:
            attach(self.site.target, self.adapter, self.site.source)

    def detach(self) -> None:
        detach(self.site.target, self.site.source)


@torch.inference_mode(False)
def plan(model: nn.Module, towers: Sequence[Tower[Any]], recipe: Recipe) -> list[Planned]:
    """Build the adapters without changing the model. Every step that can fail happens here, and none in `insert`."""
    chosen, paths = choose(towers, recipe), {module: path for path, module in model.named_modules()}
    made = _paired(chosen, recipe) if recipe.kind == "cross_modal" else _single(chosen, recipe)
    planned: dict[nn.Module, Planned] = {}
    for choice, at, site, adapter in made:
        path = paths[site.target]
        if hasattr(site.target, "adapter") or site.target in planned:
            raise OQCError(f"Layer {choice.index} has an adapter already, at {path}. Choose other layers.")
        if "forward" in vars(site.target) or "forward" in vars(site.source):
            raise OQCError(f"The forward method of {path} was replaced, as by a device_map. Add adapters before that.")
        adapter.place = Place(recipe.kind, choice.tower, choice.index, at, choice.size)
        owner = model.get_submodule(path.rpartition(".")[0])
        weight_name = _weight_to_update(site.target, owner) if recipe.kind == "lora" else None
        if weight_name and recipe.dropout:
            raise OQCError(f"LoRA cannot have dropout at {path}, whose weight is used directly. Leave dropout out.")
        adapter.dropout = recipe.dropout
        planned[site.target] = Planned(site, adapter.to(float32_like(site.target)), weight_name)
    return list(planned.values())


def insert(model: nn.Module, planned: Sequence[Planned]) -> list[Adapter]:
    for each in planned:
        each.attach()
        for module in (each.site.target, each.site.source, *each.adapter.modules()):
            exempt_from_quantizing(module)

    # In evaluation mode, these would pass their weights to one fused kernel, which skips the adapters.
    for module in model.modules():
        fuses = isinstance(module, nn.TransformerEncoderLayer | nn.TransformerEncoder)
        if fuses and any(isinstance(inner, Adapter) for inner in module.modules()):
            setattr(module, "use_nested_tensor" if hasattr(module, "layers") else "activation_relu_or_gelu", False)
    allow_checkpointing(model)
    return [each.adapter for each in planned]


def _weight_to_update(layer: nn.Module, owner: nn.Module) -> str | None:
    """LoRA normally adds to the output of `layer`. If `owner` uses the weight directly, LoRA must add to the weight."""
    if isinstance(layer, nn.MultiheadAttention):
        return "in_proj_weight"
    if isinstance(owner, nn.MultiheadAttention) or type(owner).__name__ in USES_WEIGHTS_DIRECTLY:
        return "weight"
    calls = calls_its_layers(owner)
    if calls is None:
        # Updating the weight is slower but always takes effect. A quantized weight, however, cannot be added to.
        calls = not is_users(owner) or type(layer) is not nn.Linear
    return None if calls else "weight"


def _single(chosen: list[list[Choice]], recipe: Recipe) -> Iterator[tuple[Choice, str, Site, Adapter]]:
    for choice in (choice for tower in chosen for choice in tower):
        for at, site in (_lora_sites if recipe.kind == "lora" else _sublayer_sites)(choice, recipe):
            try:
                yield choice, at, site, _make(recipe, site, choice.size)
            except ValueError as error:
                raise OQCError(f"Cannot adapt layer {choice.index}: {error}") from error


def _make(recipe: Recipe, site: Site, size: int) -> Adapter:
    options = recipe.options
    if recipe.kind == "lora":
        layer, alpha = site.target, options["alpha"] or size
        return LoRA(in_features(layer), out_features(layer), size, alpha, transposed=hasattr(layer, "nf"))
    if recipe.kind == "oqc":
        return ComplementAdapter(site.width, size, **{key: options[key] for key in ("project", "gate", "gate_init")})
    act_layer = ACTIVATIONS[options["activation"]]
    return Bottleneck(site.width, size, parallel=recipe.kind == "parallel", scale=options["scale"], act_layer=act_layer)


def _sublayer_sites(choice: Choice, recipe: Recipe) -> Iterator[tuple[str, Site]]:
    layer, reads_x = choice.layer, recipe.kind in ("parallel", "oqc")
    if isinstance(layer, NamedModule):
        if reads_x and is_linear(layer.module) and in_features(layer.module) != layer.width:
            raise OQCError(f"{recipe.kind} needs equal input and output widths, but those of {layer.path} differ.")
        yield layer.path, Site(layer.module, layer.module, layer.width)
        return
    for at in recipe.options["at"]:
        if (site := layer.site(at)) is None:
            request = ask_for_places(layer.module, layer.path)
            raise OQCError(f"Found no module that gives the {at} output of {layer.path} before the residual. {request}")
        yield at, site if reads_x else Site(site.target, site.target, site.width)


def _lora_sites(choice: Choice, recipe: Recipe) -> Iterator[tuple[str, Site]]:
    """A layer that fuses query, key and value gets one adapter, which is labelled with the first of them in `at`."""
    layer, labels = choice.layer, dict[nn.Module, str]()
    if isinstance(layer, NamedModule):
        if not is_linear(layer.module):
            raise OQCError(f"lora needs linear layers as places, and {layer.path} is not one.")
        labels[layer.module] = layer.path
    else:
        for at in recipe.options["at"]:
            # AFBO's grouped layers have no full weight matrix that an update could be added to.
            if not (linears := [each for each in layer.lora_targets(at) if not hasattr(each, "dense_weight")]):
                request = ask_for_places(layer.module, layer.path, linear_only=True)
                raise OQCError(f"Found no linear layer for at=[{at}] in {layer.path}. {request}")
            for number, linear in enumerate(linears):
                labels.setdefault(linear, at if len(linears) == 1 else f"{at}{number}")
    for linear, label in labels.items():
        yield label, Site(linear, linear, out_features(linear))


def _paired(chosen: list[list[Choice]], recipe: Recipe) -> Iterator[tuple[Choice, str, Site, Adapter]]:
    """Pairs the layers of two towers, starting with the last. The first layers of a deeper tower get no adapter."""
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
                raise OQCError(f"No module computes the whole block {choice.layer.path}. Name modules with places=.")
            adapter = CrossModal(width, shared, stores_shared=choice is pair[0], **options)
            yield choice, "block", Site(block, block, width), adapter
