"""The calls that adapted a model. The model keeps them, so that it can be saved and built again."""

from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from oqc.adapters.modules import Adapter
from oqc.adapters.recipe import Recipe

HISTORY = "oqc_adapters"  # an attribute of the model, and a key of its state_dict


@dataclass
class History:
    calls: list[tuple[Recipe, list[Adapter]]] = field(default_factory=list)
    always_saved: set[str] = field(default_factory=set)  # parameters to save even when they are frozen


def histories(model: nn.Module) -> dict[str, History]:
    """The history of `model` and of each part that was adapted separately, by the prefix of that part's names."""
    return {
        f"{path}.".lstrip("."): vars(part)[HISTORY] for path, part in model.named_modules() if HISTORY in vars(part)
    }


def own_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """All parameters that do not belong to an adapter."""
    ours = {weight for module in model.modules() if isinstance(module, Adapter) for weight in module.parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight not in ours}


def what_to_save(model: nn.Module) -> dict[str, Any]:
    """The calls, and the `state_dict` names of all tensors that training may have changed, as values for JSON."""
    by_prefix, paths = histories(model), {module: path for path, module in model.named_modules()}
    calls = [(prefix, *call) for prefix, history in by_prefix.items() for call in history.calls]
    always_saved = {prefix + name for prefix, history in by_prefix.items() for name in history.always_saved}
    weights = own_parameters(model)
    changed = [name for name, weight in weights.items() if weight.requires_grad or name in always_saved]
    statistics = [  # batch norm updates these in training, even when it is frozen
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
            if adapter in paths  # the user may have removed its layer since
            for name in adapter.state_dict()
        },
        "others": changed + statistics,
        "trainable": [name for name, weight in weights.items() if weight.requires_grad],
    }
