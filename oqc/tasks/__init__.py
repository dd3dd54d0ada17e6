"""What is particular to a kind of data: its model, batches, loss and analyses. `base.Task` is the whole interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from oqc.config.settings import Settings

if TYPE_CHECKING:
    from oqc.tasks.base import Task

_TASKS = {"images": "oqc.tasks.images.task.ImageTask"}


def task_for(settings: Settings) -> "Task":
    """The dataset decides. A task imports torch, so it is imported only here."""
    module, _, name = _TASKS[settings.dataset.task].rpartition(".")
    return getattr(import_module(module), name)(settings)
