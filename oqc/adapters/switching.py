"""Choosing the active task, and removing one."""

from typing import TypeVar

from torch import nn

from oqc.adapters.hooks import release
from oqc.adapters.tasks import DEFAULT, adapted_parts, known_name, refuse_shared_training, task_names
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


def use_adapters(model: M, name: str | None) -> M:
    """Switch to the adapters, the head and the label names of a task. None is the plain backbone. Returns `model`."""
    parts = list(adapted_parts(model).values())
    if name is not None:
        known_name(name, [each for _, tasks in parts for each in tasks.by_name])
    for part, tasks in parts:
        if len(tasks.by_name) > 1 and name != tasks.active:
            refuse_shared_training(part, tasks, modules := set(part.modules()))
            if task := tasks.by_name.get(str(name)):
                owners = [slot.owner for slot in task.slots if isinstance(slot.owner, nn.Module)]
                if not modules.issuperset([*owners, *(each.site.target for each in task.planned)]):
                    raise OQCError(f"A module that the task {name} needs has been replaced. Load it into a new model.")
    for _, tasks in parts:
        tasks.switch(name)
    return model


def remove_adapters(model: M, name: str = DEFAULT) -> M:
    """Drop a task. If it was active, the plain backbone is left. Returns `model`."""
    known_name(name, task_names(model))
    for part, tasks in adapted_parts(model).values():
        if name in tasks.by_name:
            tasks.switch(None if tasks.active == name else tasks.active)
            del tasks.by_name[name]
            if not tasks.by_name:
                release(part)
                for key, weight in part.named_parameters():
                    weight.requires_grad_(key in tasks.trainable)
    return model


def checked_name(model: nn.Module, name: str | None) -> str:
    """The name of a task that is to be added or extended."""
    if name is not None and not (isinstance(name, str) and name):
        raise OQCError(f"name must be a text, not {name!r}.")
    for part, tasks in adapted_parts(model).values():
        if tasks.by_name.keys() - {name or DEFAULT}:
            refuse_shared_training(part, tasks, set(part.modules()))
    return name or DEFAULT
