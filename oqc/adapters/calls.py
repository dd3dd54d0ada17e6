"""Adding new or saved adapters to a model, and merging LoRA into its weights."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from oqc.adapters import files
from oqc.adapters.attach import detach
from oqc.adapters.choose import towers_for
from oqc.adapters.heads import head_parameters, never_loaded
from oqc.adapters.history import histories, own_parameters
from oqc.adapters.insert import insert, plan
from oqc.adapters.modules import Adapter, LoRA
from oqc.adapters.options import as_list, checked_options
from oqc.adapters.recipe import Layers, Places, Recipe, Sizes
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


def add_adapters(
    model: M,
    kind: str = "pfeiffer",
    *,
    reduction_factor: Sizes | None = None,
    size: Sizes | None = None,
    layers: Layers | None = None,
    places: Places | None = None,
    freeze: bool = True,
    heads: Sequence[str] = (),
    **options: Any,
) -> M:
    """Give each transformer block of `model` adapters, in place. Returns `model`, whose outputs are unchanged.

    `kind` is pfeiffer, houlsby, parallel, lora, oqc or cross_modal. The bottleneck is `size`, else width //
    `reduction_factor` (16; cross_modal has size 32): a number, a list with one for each of `layers`, or a dict by
    tower, which leaves out the towers that it does not name. `layers` counts within each tower. `places` names
    modules by hand, such as "blocks.*.mlp". With `freeze`, only adapters and heads train; `heads` names more modules
    or parameters to train. `options` are the kind's own: at, activation, scale, alpha, project, gate and gate_init.
    """
    if size is None and reduction_factor is None:
        reduction_factor, size = (None, 32) if kind == "cross_modal" else (16, None)
    if places is not None and "at" in options:
        raise OQCError("Give either at or places.")
    recipe = Recipe(kind, checked_options(kind, options), reduction_factor, size, layers, places)
    return _add(model, recipe, freeze, as_list(heads), in_state_dict=True)


def add_complements(
    model: M,
    *,
    reduction_factor: Sizes = 16,
    size: Sizes | None = None,
    layers: Layers | None = None,
    gate: str = "scalar",
    freeze: bool = False,
) -> M:
    """Add the adapter "oqc" beside each feed-forward layer. By default, the rest of the model is not frozen."""
    options = checked_options("oqc", {"gate": gate})
    recipe = Recipe("oqc", options, reduction_factor, size, layers, pooling=layers is None)
    return _add(model, recipe, freeze, [], in_state_dict=False)


def _add(model: M, recipe: Recipe, freeze: bool, heads: list[str], *, in_state_dict: bool) -> M:
    recipe = Recipe(**json.loads(json.dumps(asdict(recipe), default=_plain)))  # as it will be stored
    inner = files.unwrapped(model)
    planned, trained = plan(inner, towers_for(inner, recipe), recipe), head_parameters(inner, heads)
    history, weights = files.start_history(inner, in_state_dict=in_state_dict), own_parameters(inner)
    for name, weight in weights.items():
        # The heads of an earlier call must go on training, so we do not freeze them.
        if freeze and (name in trained or name not in history.always_saved):
            weight.requires_grad_(name in trained)
    history.always_saved |= trained | (never_loaded(inner) & weights.keys())
    history.calls.append((recipe, insert(inner, planned)))
    return model


def _plain(value: Any) -> Any:
    """Converts ranges, NumPy's numbers and arrays, and OmegaConf's containers for JSON."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else list(value)


def load_adapters(model: M, folder: Path | str) -> M:
    """Insert the adapters of `folder` into `model`, which has none, and load them and the heads. Returns `model`.

    `folder` comes from `save_adapters`, `save_pretrained` or a Trainer. Whatever trained is trainable again.
    """
    folder, inner = Path(folder).expanduser(), files.unwrapped(model)
    if any(isinstance(module, Adapter) for module in inner.modules()):
        raise OQCError("The model has adapters already. Load into a fresh one.")
    stored, state = files.read(folder, inner), inner.state_dict()
    parts = {f"{path}.".lstrip("."): part for path, part in inner.named_modules()}
    _refuse(folder, [prefix for prefix, _ in stored.calls if prefix not in parts] + _misfits(stored.others, state))
    if not files.is_same_backbone(inner, stored):
        raise OQCError(f"This is not the backbone that the adapters in {folder} trained on: their weights differ.")

    with torch.random.fork_rng(devices=[]):
        plans = [plan(parts[prefix], towers_for(parts[prefix], recipe), recipe) for prefix, recipe in stored.calls]
    new = {
        f"{prefix}{each.adapter.place.key}.{name}": tensor
        for (prefix, _), planned in zip(stored.calls, plans, strict=True)
        for each in planned
        for name, tensor in each.adapter.state_dict().items()
    }
    _refuse(folder, _misfits(stored.adapters, new) + _misfits(new, stored.adapters))

    for targets, tensors in ((new, stored.adapters), (state, stored.others)):
        for name, tensor in tensors.items():
            targets[name].copy_(tensor)
    for name, weight in inner.named_parameters():
        weight.requires_grad_(name in stored.trainable)
    for (prefix, recipe), planned in zip(stored.calls, plans, strict=True):
        files.start_history(parts[prefix]).calls.append((recipe, insert(inner, planned)))
    files.start_history(inner).always_saved |= stored.others.keys()
    return model


def _misfits(tensors: dict[str, Tensor], targets: dict[str, Tensor]) -> list[str]:
    return [name for name, tensor in tensors.items() if name not in targets or targets[name].shape != tensor.shape]


def _refuse(folder: Path, misfits: list[str]) -> None:
    if misfits:
        raise OQCError(
            f"This model and {folder} differ in {misfits[0].rstrip('.')}. Build the model with the class, the "
            "backbone and the labels that it trained with."
        )


@torch.no_grad()
def merge_lora(model: M) -> M:
    """Add each LoRA update to its weight and take the adapter off, so that it costs nothing. Returns `model`."""
    layers: list[Any] = [module for module in model.modules() if isinstance(getattr(module, "adapter", None), LoRA)]
    if not layers:
        raise OQCError("The model has no LoRA layers. Other adapters are not linear, and cannot be merged.")
    merged = set()
    for layer in layers:
        update = detach(layer).update()
        merged.add((layer.in_proj_weight if isinstance(layer, nn.MultiheadAttention) else layer.weight).add_(update))
    for prefix, history in histories(model).items():
        history.calls = [call for call in history.calls if call[0].kind != "lora"]
        # The merged weights differ from the backbone's, so they must be saved with any remaining adapters.
        part = model.get_submodule(prefix.rstrip("."))
        history.always_saved |= {name for name, weight in part.named_parameters() if weight in merged}
    return model
