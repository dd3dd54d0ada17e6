"""Adding new adapters to a model."""

import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import asdict
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from oqc.adapters.choose import towers_for
from oqc.adapters.configs import keep_labels_apart, resized_embeddings, set_labels
from oqc.adapters.files import statistics
from oqc.adapters.heads import head_parameters, new_outputs, perhaps_never_loaded
from oqc.adapters.hooks import tasks_of
from oqc.adapters.insert import insert, plan
from oqc.adapters.options import as_list, checked_options
from oqc.adapters.recipe import Layers, Places, Recipe, Sizes
from oqc.adapters.switching import checked_name
from oqc.adapters.tasks import adapted_parts, own_parameters, switched, task_names, unwrapped
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


def add_adapters(
    model: M,
    kind: str = "pfeiffer",
    *,
    name: str | None = None,
    labels: Sequence[str] | None = None,
    dropout: float = 0.0,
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

    `name` is the task that gets the adapters and becomes the active one. A new task starts with a copy of the
    backbone's head, whose last layer is made anew if `labels` are given. `dropout` applies to the adapters' inputs.
    """
    if size is None and reduction_factor is None:
        reduction_factor, size = (None, 32) if kind == "cross_modal" else (16, None)
    if places is not None and "at" in options:
        raise OQCError("Give either at or places.")
    if not (isinstance(dropout, int | float) and 0 <= dropout < 1):
        raise OQCError(f"dropout must be a number from 0 to below 1, not {dropout!r}.")
    recipe = Recipe(kind, checked_options(kind, options), reduction_factor, size, layers, places, dropout=dropout)
    _add(unwrapped(model), recipe, name, freeze, as_list(heads), _checked_labels(labels), in_state_dict=True)
    return model


def _checked_labels(labels: Any) -> list[str] | None:
    if labels is None:
        return None
    # A set has no order, and a mapping does not say which side holds the names.
    is_list = isinstance(labels, Iterable) and not isinstance(labels, str | Set | Mapping)
    if not (is_list and (names := list(map(str, labels))) and len(set(names)) == len(names)):
        raise OQCError("labels must be a list of different names, in the order of the outputs.")
    return names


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
    _add(unwrapped(model), recipe, None, freeze, [], in_state_dict=False)
    return model


@torch.inference_mode(False)
def _add(
    model: nn.Module,
    recipe: Recipe,
    name: str | None,
    freeze: bool,
    heads: list[str],
    labels: list[str] | None = None,
    *,
    in_state_dict: bool,
) -> None:
    recipe = Recipe(**json.loads(json.dumps(asdict(recipe), default=_plain)))  # as it will be stored
    name, parts = checked_name(model, name), adapted_parts(model)
    if not freeze and set(task_names(model)) - {name}:
        raise OQCError("With freeze=False, training this task would change the others. Name what trains in heads=.")
    with switched(model, name):
        planned, weights = plan(model, towers_for(model, recipe), recipe), own_parameters(model)
        could_train = {prefix + key for prefix, (_, tasks) in parts.items() for key in tasks.trainable}
        could_train |= {key for key, weight in weights.items() if weight.requires_grad}
        trained = head_parameters(model, heads, could_train if freeze else set()) & weights.keys()
        outputs = new_outputs(model, trained, len(labels)) if labels else {}
        if not freeze:  # a backbone of 16 bits that trains needs weights in float32 too
            trained |= {key for key, weight in weights.items() if weight.requires_grad and weight.itemsize == 2}
        not_in_the_source = perhaps_never_loaded(model) | resized_embeddings(model)

    # Nothing below can fail.
    for _, tasks in parts.values():
        tasks.switch(name)
    task = tasks_of(model, in_state_dict=in_state_dict).begin(name)
    own: dict[Tensor, Tensor] = {
        each: each for each in (*map(weights.__getitem__, trained), *statistics(model).values())
    }
    task.take(model, own | outputs)
    # The heads of an earlier call must go on training, so we do not freeze them.
    earlier = {
        tensor for _, tasks in adapted_parts(model).values() if tasks.current for tensor in tasks.current.tensors
    }
    for key, weight in own_parameters(model).items():
        if freeze and (key in trained or weight not in earlier):
            weight.requires_grad_(key in trained)
        if key in trained and weight.requires_grad and weight.itemsize < 4:
            weight.grad, weight.data = None, weight.data.float()
    task.match_types()
    task.always_saved |= not_in_the_source
    keep_labels_apart(task, model)
    if labels:
        set_labels(task, model, labels, len(labels))
    task.calls.append((recipe, planned))
    insert(model, planned)


def _plain(value: Any) -> Any:
    """Converts ranges, NumPy's numbers and arrays, and OmegaConf's containers for JSON."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else list(value)
