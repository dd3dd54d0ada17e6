"""Putting a saved task into a model."""

from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from oqc.adapters import files
from oqc.adapters.choose import towers_for
from oqc.adapters.configs import keep_labels_apart, label_names, set_labels, set_settings
from oqc.adapters.fitting import fitted, refuse_misfits
from oqc.adapters.hooks import tasks_of
from oqc.adapters.insert import insert, plan
from oqc.adapters.modules import Adapter
from oqc.adapters.source import build_backbone
from oqc.adapters.switching import checked_name
from oqc.adapters.tasks import DEFAULT, adapted_parts, by_prefix, switched, task_names, tensors_of, unwrapped
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


def load_adapters(
    model: M, folder: Path | str, name: str | None = None, *, allow_other_quantization: bool = False
) -> M:
    """Add the task in `folder` to `model`, and make it the active one. Returns `model`.

    `folder` comes from `save_adapters`, `save_pretrained` or a Trainer. Whatever trained is trainable again. With a
    `name`, the task brings its own head and labels. Without one, they must be those that the model was built with.
    """
    folder, inner = Path(folder).expanduser(), unwrapped(model)
    own_head, name = name is not None, checked_name(inner, name)
    with switched(inner, None):
        if name in task_names(inner) or any(isinstance(module, Adapter) for module in inner.modules()):
            raise OQCError(f"The model already has the task {name}. Give another name=, or call remove_adapters first.")
        stored = files.read(folder, inner)
        stored = fitted(stored, inner, folder, own_head=own_head, other_quantization=allow_other_quantization)
    _load(inner, stored, folder, name, own_head)
    return model


def load_adapted_model(
    folder: Path | str,
    name: str = DEFAULT,
    *,
    backbone: Path | str | None = None,
    allow_other_quantization: bool = False,
) -> nn.Module:
    """Build the backbone that `folder` names, with that folder's task, in evaluation mode.

    `backbone` is another name or folder for it.
    """
    stored = files.read(folder := Path(folder).expanduser())
    model = build_backbone(stored.model, folder, backbone)
    stored = fitted(stored, model, folder, own_head=True, other_quantization=allow_other_quantization)
    _load(model, stored, folder, checked_name(model, name), own_head=True)
    return model.eval()


@torch.inference_mode(False)
def _load(model: nn.Module, stored: files.Stored, folder: Path, name: str, own_head: bool) -> None:
    parts = by_prefix(model)
    with switched(model, None), torch.random.fork_rng(devices=[]):
        plans = [plan(parts[prefix], towers_for(parts[prefix], recipe), recipe) for prefix, recipe, _ in stored.calls]
    new = {
        f"{call.prefix}{each.adapter.place.key}.{key}": tensor
        for call, planned in zip(stored.calls, plans, strict=True)
        for each in planned
        for key, tensor in each.adapter.state_dict().items()
    }
    shapes = [{(key, tensor.shape) for key, tensor in each.items()} for each in (new, stored.adapters)]
    refuse_misfits(folder, sorted(key for key, _ in shapes[0] ^ shapes[1]))
    for key, tensor in stored.adapters.items():
        new[key].copy_(tensor)

    # Nothing below can fail.
    for _, tasks in adapted_parts(model).values():
        tasks.switch(None)
    for call in stored.calls:
        tasks_of(parts[call.prefix])  # before its weights change
    task = tasks_of(model).begin(name)
    old = tensors_of(model.requires_grad_(False))
    task.take(model, {old[key]: _like(old[key], key, stored) for key in stored.others})
    task.match_types()
    keep_labels_apart(task, model)
    if own_head or stored.model.get("labels"):
        set_labels(task, model, stored.model.get("labels"), stored.model.get("outputs") or _outputs(stored, model))
    set_settings(task, model, stored.model)
    for call, planned in zip(stored.calls, plans, strict=True):
        tasks_of(parts[call.prefix]).begin(name).calls.append((call.recipe, planned))
        insert(model, planned)


def _like(old: Tensor, name: str, stored: files.Stored) -> Tensor:
    trains = name in stored.trainable
    dtype = torch.promote_types(old.dtype, torch.float32) if trains else old.dtype
    value = stored.others[name].to(old.device, dtype, copy=True)
    return nn.Parameter(value, trains) if isinstance(old, nn.Parameter) else value


def _outputs(stored: files.Stored, model: nn.Module) -> int | None:
    """For a folder that does not say. The head's last layer is the last that trained."""
    is_classifier = any(hasattr(model, key) for key in ("num_labels", "num_classes")) or label_names(model)
    last = stored.others[stored.trainable[-1]] if stored.trainable else None
    return len(last) if is_classifier and last is not None and last.ndim else None
