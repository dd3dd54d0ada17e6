"""Which adapters a model has, and how much of it trains."""

from dataclasses import dataclass
from typing import Any

from tabulate import tabulate
from torch import nn

from oqc.adapters.modules import Adapter
from oqc.adapters.tasks import DEFAULT, active_name, task_names
from oqc.errors import first_few


@dataclass(frozen=True, repr=False)
class Description:
    """Prints as a table."""

    adapters: list[dict[str, Any]]  # kind, tower, layer, at, size, parameters, module
    also_trained: list[str]  # the parameters outside the adapters that train
    trainable: int
    total: int
    task: str | None  # the active one, which all else describes
    tasks: list[str]

    @property
    def share(self) -> float:
        return self.trainable / max(self.total, 1)

    def __repr__(self) -> str:
        lines = [tabulate(self.adapters, "keys", intfmt=",") if self.adapters else "No adapters.", ""]
        if others := list(dict.fromkeys(name.rpartition(".")[0] or name for name in self.also_trained)):
            lines.append(f"Also trained: {first_few(others, 5)}")
        if self.tasks not in ([], [DEFAULT]):
            lines.append(f"Tasks: {', '.join(name + ' (active)' * (name == self.task) for name in self.tasks)}")
        return "\n".join([*lines, f"Trainable: {self.trainable:,} of {self.total:,} parameters ({self.share:.2%})"])


def describe_adapters(model: nn.Module) -> Description:
    """The place and size of each adapter, and the trainable share. A shared layer counts under its first adapter."""
    rows, counted = [], set[nn.Parameter]()
    for path, module in model.named_modules():
        if isinstance(module, Adapter):
            count = sum(weight.numel() for weight in module.parameters() if weight not in counted)
            counted |= set(module.parameters())
            rows.append(vars(module.place) | {"parameters": count, "module": path.removesuffix(".adapter")})
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    others = [name for name, weight in trained.items() if weight not in counted]
    trainable, total = (sum(weight.numel() for weight in weights) for weights in (trained.values(), model.parameters()))
    return Description(rows, others, trainable, total, active_name(model), task_names(model))
