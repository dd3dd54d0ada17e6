"""A folder of adapters: `adapters.json` says how to insert them, and `adapters.safetensors` holds what trained."""

import json
from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from oqc.adapters.configs import describe_model
from oqc.adapters.fingerprint import Fingerprint, fingerprint, has_changed
from oqc.adapters.insert import Planned
from oqc.adapters.recipe import Recipe
from oqc.adapters.source import source_of
from oqc.adapters.tasks import (
    TASKS,
    active_name,
    adapted_parts,
    check_switch,
    known_name,
    own_parameters,
    switched,
    task_names,
    tensors_of,
    unwrapped,
)
from oqc.errors import OQCError
from oqc.files import write_atomically

FORMAT_VERSION = 2  # version 1 has only the totals of the fingerprint, and no facts about the model
METADATA, TENSORS = "adapters.json", "adapters.safetensors"
_TRAINER_FILE = "model.safetensors"  # where a Trainer puts a state_dict
SAMPLES = "oqc_samples"  # an attribute of the model: samples of its tensors from before its first task
_OTHER = "model/"  # starts the keys of tensors that are not an adapter's


class Call(NamedTuple):
    prefix: str  # of the part that it adapted
    recipe: Recipe
    sizes: dict[str, dict[str, int]]  # the bottlenecks that it chose, by tower and layer


@dataclass
class Stored:
    calls: list[Call]
    adapters: dict[str, Tensor]  # by their places
    others: dict[str, Tensor]  # by the model's own names
    trainable: list[str]  # those of `others` that were training
    backbone: Fingerprint  # of all other parameters
    model: dict[str, Any] = field(default_factory=dict)


def save_adapters(model: nn.Module, folder: Path | str, name: str | None = None) -> None:
    """Write one task, by default the active one: its adapters, its head, its label names and whatever else trains.

    Of the frozen weights, only a fingerprint is written.
    """
    model = unwrapped(model)
    if not (known := task_names(model)):
        raise OQCError(f"This {type(model).__name__} has no adapters to save. Pass the model that add_adapters got.")
    if not (name := name or active_name(model)):
        raise OQCError(f"No task is active. Give name=, from: {', '.join(known)}.")
    if known_name(name, known) != active_name(model):
        check_switch(model, [tasks for _, tasks in adapted_parts(model).values()], name)
    with switched(model, name):
        write(model, Path(folder).expanduser(), model.state_dict())


def write(model: nn.Module, folder: Path, state: Mapping[str, Tensor]) -> None:
    if any(hasattr(module, "_packed_params") for module in model.modules()):
        raise OQCError("These adapters could not be loaded again. Save them before quantize_dynamic.")
    metadata = what_to_save(model)
    adapters, others = metadata.pop("adapters"), metadata.pop("others")
    names = adapters | {_OTHER + name: name for name in others}
    metadata["backbone"] = asdict(fingerprint_of(model, set(others), state))
    metadata["model"]["source"] = source_of(model, folder)
    text = json.dumps(metadata, indent=1) + "\n"
    tensors = {key: state[name].cpu().contiguous().clone() for key, name in names.items()}
    write_atomically(folder / TENSORS, save(tensors))
    write_atomically(folder / METADATA, text)


def what_to_save(model: nn.Module) -> dict[str, Any]:
    """The active task's calls, and the `state_dict` names of all that a new process would lack, as values for JSON."""
    parts, paths = adapted_parts(model), {module: path for path, module in model.named_modules()}
    active = {prefix: task for prefix, (_, tasks) in parts.items() if (task := tasks.current)}
    calls = [(prefix, *call) for prefix, task in active.items() for call in task.calls]
    weights, own = own_parameters(model), {tensor for task in active.values() for tensor in task.tensors}
    tensors = plain_tensors(model)
    kept = {prefix + name for prefix, task in active.items() for name in task.always_saved} | statistics(model).keys()
    kept |= {name for name, tensor in tensors.items() if tensor.requires_grad or tensor in own}
    for prefix, (part, _) in parts.items():
        samples = vars(part)[SAMPLES]
        kept |= {prefix + name for name, each in plain_tensors(part).items() if has_changed(each, samples.get(name))}
    return {
        "format_version": FORMAT_VERSION,
        "calls": [{"prefix": prefix, "sizes": _sizes(planned)} | asdict(recipe) for prefix, recipe, planned in calls],
        "adapters": {
            f"{prefix}{each.adapter.place.key}.{name}": f"{paths[each.adapter]}.{name}"
            for prefix, _, planned in calls
            for each in planned
            if each.adapter in paths  # the user may have removed its layer since
            for name in each.adapter.state_dict()
        },
        "others": [name for name in tensors if name in kept],
        "trainable": [name for name, weight in weights.items() if weight.requires_grad],
        "model": describe_model(model),
    }


def plain_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and saved buffers outside the adapters, each under one name."""
    saved = tensors_of(model)
    buffers = {name: each for name, each in model.named_buffers() if name in saved and "adapter" not in name.split(".")}
    return {**own_parameters(model), **buffers}


def _sizes(planned: list[Planned]) -> dict[str, dict[int, int]]:
    places = [each.adapter.place for each in planned]
    return {tower: {p.layer: p.size for p in places if p.tower == tower} for tower in {p.tower: 0 for p in places}}


def statistics(model: nn.Module) -> dict[str, Tensor]:
    """Batch norm updates these in training, even when it is frozen."""
    tracking = (each for each in model.named_modules() if getattr(each[1], "track_running_stats", False))
    return {name: buffer for path, module in tracking for name, buffer in module.named_buffers(path, recurse=False)}


def fingerprint_of(model: nn.Module, saved: Container[str], state: Mapping[str, Tensor] | None = None) -> Fingerprint:
    """The fingerprint of the parameters that are not `saved`. `state` overrides their values."""
    frozen = {name: weight for name, weight in own_parameters(model).items() if name not in saved}
    return fingerprint(model, {weight: (state or {}).get(name, weight) for name, weight in frozen.items()})


def read(folder: Path, model: nn.Module | None = None) -> Stored:
    """Read our two files, or else the `state_dict` that a Trainer saved of a model like `model`."""
    try:
        if (folder / METADATA).exists():
            metadata, tensors = parsed((folder / METADATA).read_bytes(), folder), load_file(folder / TENSORS)
            others = {key.removeprefix(_OTHER): tensors.pop(key) for key in list(tensors) if key.startswith(_OTHER)}
            return Stored(adapters=tensors, others=others, **{key: metadata[key] for key in _AS_STORED})
        if model is not None and (folder / _TRAINER_FILE).exists():
            state = load_file(folder / _TRAINER_FILE)
            if any(key.endswith(TASKS) for key in state):
                return _from_state(state, folder, model)
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OQCError(
            f"Cannot read the adapters in {folder}: {error!r}. Save them again with save_adapters."
        ) from error
    raise OQCError(
        f"{folder} has no {METADATA}. Give a folder from save_adapters, or from save_pretrained or a Trainer after "
        "add_adapters. A run of oqc train opens with load_model."
    )


_AS_STORED = ("calls", "trainable", "backbone", "model")


def _from_state(state: dict[str, Tensor], folder: Path, model: nn.Module) -> Stored:
    prefixes = [key.removesuffix(TASKS) for key in state if key.endswith(TASKS)]
    # Layers outside the adapted parts, such as a head, may have trained too.
    around = {name: tensor for name, tensor in state.items() if not name.startswith(tuple(prefixes))}
    trainable = [name for name, weight in model.named_parameters() if weight.requires_grad and name in around]
    stored, backbone = Stored([], {}, around, trainable, Fingerprint({})), None
    for prefix in (prefix for prefix in prefixes if sum(map(prefix.startswith, prefixes)) == 1):  # the outermost
        metadata = parsed(state[prefix + TASKS].numpy().tobytes(), folder)
        stored.calls += [call._replace(prefix=prefix + call.prefix) for call in metadata["calls"]]
        stored.adapters |= {prefix + key: state[prefix + name] for key, name in metadata["adapters"].items()}
        stored.others |= {prefix + name: state[prefix + name] for name in metadata["others"]}
        stored.trainable += [prefix + name for name in metadata["trainable"]]
        stored.model, backbone = stored.model or metadata["model"], metadata["backbone"]
    # Only a small checkpoint has a fingerprint. Any other has the weights themselves.
    return replace(stored, backbone=backbone or fingerprint_of(model, stored.others, state))


def parsed(text: bytes, source: object) -> dict[str, Any]:
    metadata = json.loads(text)
    if metadata["format_version"] > FORMAT_VERSION:
        raise OQCError(f"{source} was written by a newer oqc. Upgrade to read it.")
    backbone = metadata.get("backbone")
    if metadata["format_version"] == 1:
        metadata, backbone = metadata | {"model": {}}, backbone and {"totals": backbone}
    calls = [Call(call.pop("prefix"), sizes=call.pop("sizes", {}), recipe=Recipe(**call)) for call in metadata["calls"]]
    return metadata | {"calls": calls, "backbone": backbone and Fingerprint(**backbone)}
