"""Choosing the active task, and removing one."""

from typing import TypeVar

from torch import nn

from oqc.adapters.hooks import release
from oqc.adapters.tasks import DEFAULT, adapted_parts, check_switch, known_name, task_names
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


def use_adapters(model: M, name: str | None) -> M:
    """Switch to the adapters, the head and the label names of a task. None is the plain backbone. Returns `model`."""
    parts = [tasks for _, tasks in adapted_parts(model).values()]
    names = list(dict.fromkeys(each for tasks in parts for each in tasks.by_name))
    if name is not None:
        known_name(name, names)
    if len(names) > 1 and any(tasks.active != name for tasks in parts):
        check_switch(model, parts, name)
    for tasks in parts:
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
    if set(task_names(model)) - {name or DEFAULT}:
        check_switch(model, [tasks for _, tasks in adapted_parts(model).values()], name or DEFAULT)
    return name or DEFAULT
