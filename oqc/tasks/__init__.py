"""What is particular to a kind of data: its model, batches, loss and analyses. `base.Task` is the whole interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from oqc.config.settings import Settings

if TYPE_CHECKING:
    from oqc.tasks.base import Task

_TASKS = {"images": "oqc.tasks.images.task.ImageTask", "text": "oqc.tasks.text.task.TextTask"}


def task_for(settings: Settings) -> "Task":
    """Return the task of the run's dataset. Tasks import torch, so they are imported only on demand."""
    module, _, name = _TASKS[settings.dataset.task].rpartition(".")
    return getattr(import_module(module), name)(settings)
