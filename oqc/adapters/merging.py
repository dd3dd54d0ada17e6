"""Adding LoRA's updates to the weights."""

from collections import Counter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from oqc.adapters.attach import compute_in, detach, plain_class
from oqc.adapters.hooks import release
from oqc.adapters.modules import LoRA
from oqc.adapters.quantized import is_quantized
from oqc.adapters.structure import in_features
from oqc.adapters.tasks import Task, adapted_parts
from oqc.errors import OQCError

M = TypeVar("M", bound=nn.Module)


@torch.no_grad()
def merge_lora(model: M) -> M:
    """Add each LoRA update of the active task to its weight, and take the adapter off. Returns `model`.

    If the model has no other adapters, it is a plain model afterwards. Otherwise the merged weights are the task's own.
    """
    found = ((path, each) for path, each in model.named_modules() if isinstance(getattr(each, "adapter", None), LoRA))
    if not (layers := dict[str, Any](found)):
        raise OQCError("The model has no LoRA layers. Other adapters are not linear, and cannot be merged.")
    parts = [(part, tasks, task) for part, tasks in adapted_parts(model).values() if (task := tasks.current)]
    ours = {each.adapter for _, _, task in parts for each in task.planned}
    if any(layer.adapter.has_task and layer.adapter not in ours for layer in layers.values()):
        raise OQCError("These adapters belong to a larger model. Pass the model that add_adapters got.")
    owners = Counter(weight for module in model.modules() for weight in module.parameters(recurse=False))
    for path, layer in layers.items():
        if obstacle := _obstacle(layer, owners):
            raise OQCError(f"Cannot merge LoRA into {path}, because {obstacle}. The model works as it is, unmerged.")

    updates = {_weight_of(layer): detach(layer) for layer in layers.values()}
    for _, tasks, task in parts:
        tasks.small_checkpoints = False  # merging is for exporting the whole model
        task.calls = [call for call in task.calls if call[0].kind != "lora"]
    if any(task.calls or len(tasks.by_name) > 1 for _, tasks, task in parts):
        for part, _, task in parts:
            own = set(part.parameters())
            task.take(part, {weight: weight for weight in updates if weight in own})
    else:
        for part, _, task in parts:
            _dissolve(task)
            release(part)
    for weight, adapter in updates.items():
        weight.add_(adapter.update())
    return model


def _weight_of(layer: Any) -> Any:
    return layer._parameters.get(layer.adapted_weight or "weight")


def _obstacle(layer: Any, owners: Counter[nn.Parameter]) -> str:
    if (weight := _weight_of(layer)) is None:
        return "its weight is computed, as by weight norm or pruning"
    if is_quantized(weight):
        return "its weight is quantized. To merge, load the adapters into the backbone without quantization"
    if owners[weight] > 1:
        return "its weight is tied to another layer's"
    if layer.adapted_weight or _merges_exactly(layer, weight):
        return ""
    return "its output is not linear in its weight"


def _merges_exactly(layer: Any, weight: Tensor) -> bool:
    """Try it on a few random tokens, and leave the layer as it was."""
    x = torch.randn(4, in_features(layer), generator=torch.Generator().manual_seed(0)).to(weight)
    plain, before, update = plain_class(layer).forward, weight.data, layer.adapter.update()
    x = x.to(layer.computes_in or x.dtype)
    with torch.autocast(x.device.type, x.dtype, enabled=layer.computes_in is not None, cache_enabled=False):
        expected = plain(layer, x).double() + x.double() @ (update if layer.adapter.transposed else update.T).double()
        try:
            weight.data = (before + update).to(weight.dtype)
            error = (plain(layer, x) - expected).norm() / expected.norm()
        finally:
            weight.data = before
    return not error > max(1e-2 if x.is_cuda else 1e-4, 4 * torch.finfo(x.dtype).eps)  # a GPU may multiply in TF32


def _dissolve(task: Task) -> None:
    """The task's head becomes the model's, in the backbone's type."""
    for slot in task.slots:
        if isinstance(slot.waiting, nn.Parameter):
            slot.value.grad, slot.value.data = None, slot.value.data.to(slot.waiting.dtype)
            for module in (slot.owner, *task.callers):
                compute_in(module, None)
