"""Adding adapters to a model of one's own: new ones, or stored ones."""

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
from oqc.adapters.insert import insert, plan
from oqc.adapters.modules import Adapter, LoRA
from oqc.adapters.notes import all_notes, own_parameters
from oqc.adapters.recipe import Layers, Places, Recipe, Sizes, checked_options, listed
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
    """Give each transformer block of `model` adapters, in place. Returns `model`, whose outputs start unchanged.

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
    return _add(model, recipe, freeze, listed(heads), in_state_dict=True)


def add_complements(
    model: M,
    *,
    reduction_factor: Sizes = 16,
    size: Sizes | None = None,
    layers: Layers | None = None,
    gate: str = "scalar",
    freeze: bool = False,
) -> M:
    """Give a transformer a complement beside each feed-forward layer: the adapter "oqc", by default not frozen."""
    options = checked_options("oqc", {"gate": gate})
    recipe = Recipe("oqc", options, reduction_factor, size, layers, pooling=layers is None)
    return _add(model, recipe, freeze, [], in_state_dict=False)


def _add(model: M, recipe: Recipe, freeze: bool, heads: list[str], *, in_state_dict: bool) -> M:
    recipe = Recipe(**json.loads(json.dumps(asdict(recipe), default=_plain)))  # as it will be stored
    inner = files.unwrapped(model)
    planned, trained = plan(inner, towers_for(inner, recipe), recipe), head_parameters(inner, heads)
    notes, weights = files.start_notes(inner, in_state_dict=in_state_dict), own_parameters(inner)
    for name, weight in weights.items():
        # What an earlier call kept stays as it is, so that its heads go on training.
        if freeze and (name in trained or name not in notes.kept):
            weight.requires_grad_(name in trained)
    notes.kept |= trained | (never_loaded(inner) & weights.keys())
    notes.calls.append((recipe, insert(inner, planned)))
    return model


def _plain(value: Any) -> Any:
    """Ranges, NumPy's numbers and arrays, and OmegaConf's containers."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else list(value)


def load_adapters(model: M, folder: Path | str) -> M:
    """Insert the adapters of `folder` into `model`, which has none, and load them and the heads. Returns `model`.

    `folder` comes from `save_adapters`, `save_pretrained` or a Trainer. What trained then is trainable again.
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
        files.start_notes(parts[prefix]).calls.append((recipe, insert(inner, planned)))
    files.start_notes(inner).kept |= stored.others.keys()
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
    hosts: list[Any] = [module for module in model.modules() if isinstance(getattr(module, "adapter", None), LoRA)]
    if not hosts:
        raise OQCError("The model has no LoRA layers. Other adapters are not linear, and cannot be merged.")
    merged = set()
    for host in hosts:
        update = detach(host).update()
        merged.add((host.in_proj_weight if isinstance(host, nn.MultiheadAttention) else host.weight).add_(update))
    for prefix, notes in all_notes(model).items():
        notes.calls = [call for call in notes.calls if call[0].kind != "lora"]
        # No fresh backbone has these values, so they are saved with whatever adapters remain.
        part = model.get_submodule(prefix.rstrip("."))
        notes.kept |= {name for name, weight in part.named_parameters() if weight in merged}
    return model
