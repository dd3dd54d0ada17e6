"""What a model remembers of the calls that adapted it, and so what there is to save."""

from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from oqc.adapters.modules import Adapter
from oqc.adapters.recipe import Recipe

NOTES = "oqc_adapters"  # an attribute of the model, and a key of its state_dict


@dataclass
class Notes:
    calls: list[tuple[Recipe, list[Adapter]]] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)  # parameters to save even when they are frozen


def all_notes(model: nn.Module) -> dict[str, Notes]:
    """Of `model` and of each part that was adapted by itself, under the prefix of that part's names."""
    return {f"{path}.".lstrip("."): vars(part)[NOTES] for path, part in model.named_modules() if NOTES in vars(part)}


def own_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """All but the adapters'."""
    ours = {weight for module in model.modules() if isinstance(module, Adapter) for weight in module.parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight not in ours}


def contents(model: nn.Module) -> dict[str, Any]:
    """As plain values: the calls, and the names in the `state_dict` of all that training may have changed."""
    notes, paths = all_notes(model), {module: path for path, module in model.named_modules()}
    calls = [(prefix, *call) for prefix in notes for call in notes[prefix].calls]
    kept = {prefix + name for prefix in notes for name in notes[prefix].kept}
    weights = own_parameters(model)
    statistics = [  # they move in training, frozen or not
        f"{path}.{name}"
        for module, path in paths.items()
        if getattr(module, "track_running_stats", False)
        for name, _ in module.named_buffers(recurse=False)
    ]
    return {
        "calls": [{"prefix": prefix} | asdict(recipe) for prefix, recipe, _ in calls],
        "adapters": {
            f"{prefix}{adapter.place.key}.{name}": f"{paths[adapter]}.{name}"
            for prefix, _, adapters in calls
            for adapter in adapters
            if adapter in paths  # its layer may have been cut off since
            for name in adapter.state_dict()
        },
        "others": [name for name, weight in weights.items() if weight.requires_grad or name in kept] + statistics,
        "trainable": [name for name, weight in weights.items() if weight.requires_grad],
    }
