"""Making the usual calls on a model, such as `state_dict`, `save_pretrained` and `to`, take care of its tasks."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from oqc.adapters import files
from oqc.adapters.fingerprint import sample
from oqc.adapters.quantized import exempt_from_quantizing, keep_differentiable
from oqc.adapters.tasks import TASKS, Tasks, active_name, own_parameters, task_names, tensors_of, unwrapped
from oqc.errors import OQCError

log = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)

# Trainer refuses a quantized model unless this says that it has adapters.
_HAS_ADAPTERS = "_hf_peft_config_loaded"


def tasks_of(model: nn.Module, *, in_state_dict: bool = True) -> Tasks:
    """The tasks of `model` itself. The first call sets the hooks."""
    if TASKS not in vars(model):
        keep_differentiable(model)
        setattr(model, TASKS, Tasks({name for name, weight in own_parameters(model).items() if weight.requires_grad}))
        if files.SAMPLES not in vars(model):  # they outlive the tasks, as merged weights do
            setattr(model, files.SAMPLES, {name: sample(each) for name, each in files.plain_tensors(model).items()})
        vars(model).update({name: partial(method, model) for name, method in _METHODS.items() if hasattr(model, name)})
        if getattr(model, "is_quantized", False):
            setattr(model, _HAS_ADAPTERS, True)
        model.register_state_dict_post_hook(_after_state_dict)
        model.register_load_state_dict_pre_hook(_before_loading)
    tasks: Tasks = vars(model)[TASKS]
    tasks.in_state_dict |= in_state_dict
    return tasks


def release(model: nn.Module) -> None:
    """Undo `tasks_of`."""
    for name in (TASKS, *_METHODS):
        vars(model).pop(name, None)
    for module in model.modules():
        if getattr(module, "qconfig", True) is None:
            vars(module).pop("qconfig", None)
    if not hasattr(model, "peft_config"):
        vars(model).pop(_HAS_ADAPTERS, None)
    for hooks in (model._state_dict_hooks, model._load_state_dict_pre_hooks):
        for key, hook in list(hooks.items()):
            if getattr(hook, "hook", hook) in (_after_state_dict, _before_loading):
                del hooks[key]


def keep_checkpoints_small(model: M) -> M:
    """From now on, the `state_dict` of `model` holds a fingerprint in place of the frozen weights. Returns `model`.

    Such a checkpoint resumes, and opens with `load_adapters`, on the same backbone.
    """
    if not task_names(inner := unwrapped(model)):
        raise OQCError("The model has no adapters. Call add_adapters first.")
    tasks_of(inner).small_checkpoints = True
    return model


def _apply(model: nn.Module, function: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
    """`to`, `half` and the like end here. They convert every task, and leave what a task trains in float32."""
    tasks: Tasks = vars(model)[TASKS]
    active, precise = tasks.active, set[Tensor | None]()

    def convert(tensor: Tensor) -> Tensor:
        converted = function(tensor)
        return tensor.to(converted.device, torch.float32) if tensor in precise and converted.itemsize < 4 else converted

    try:
        for name in (None, *tasks.by_name):
            tasks.switch(name)
            if task := tasks.current:
                precise = {each for weight in task.weights if weight.requires_grad for each in (weight, weight.grad)}
            type(model)._apply(model, convert, recurse)
    finally:
        tasks.switch(None)  # the types may have changed
        tasks.switch(active)
    return model


def _save_pretrained(model: Any, save_directory: Path | str, *args: Any, **kwargs: Any) -> Any:
    active = active_name(model)
    if active:
        # By default transformers renames weights as it saves, and a resuming Trainer would then miss the adapters.
        kwargs.setdefault("save_original_format", False)
    if args[0] if args else kwargs.get("is_main_process", True):
        if active:
            # This must come first, because transformers empties the state_dict that it is given.
            files.write(model, Path(save_directory), kwargs.get("state_dict") or model.state_dict())
            lacking = "finds no backbone here" if vars(model)[TASKS].small_checkpoints else "leaves adapters out"
            log.warning("from_pretrained %s. Open the folder with oqc.load_adapted_model or load_adapters.", lacking)
        if others := [name for name in task_names(model) if name != active]:
            log.warning("Only the active task is saved. Save %s with oqc.save_adapters.", ", ".join(others))
    flag = {} if hasattr(model, "peft_config") else {_HAS_ADAPTERS: vars(model).pop(_HAS_ADAPTERS, False)}
    try:
        return type(model).save_pretrained(model, save_directory, *args, **kwargs)
    finally:
        vars(model).update(flag)


def _resize_token_embeddings(model: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers resizes only the active task's head, and replaces its module. All tasks get the new rows."""
    tasks: Tasks = vars(model)[TASKS]
    before = model.get_input_embeddings(), model.get_output_embeddings()
    result = type(model).resize_token_embeddings(model, *args, **kwargs)
    now = dict(zip(before, (model.get_input_embeddings(), model.get_output_embeddings()), strict=True))
    for slot in (slot for task in tasks.by_name.values() for slot in task.slots):
        if isinstance(slot.owner, nn.Module) and slot.owner in now:
            slot.owner = exempt_from_quantizing(now[slot.owner])
            if isinstance(old := slot.waiting, Tensor):
                rows = slot.value.detach()
                old.grad, old.data = None, torch.cat([old.data[: len(rows)], rows[len(old) :].to(old)])
            else:
                slot.waiting = slot.value
    if task := tasks.current:
        task.match_types()
    return result


_METHODS: dict[str, Callable[..., Any]] = {
    "_apply": _apply,
    "save_pretrained": _save_pretrained,
    "resize_token_embeddings": _resize_token_embeddings,
}


def _after_state_dict(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """A Trainer saves only the `state_dict` if the model has no `save_pretrained`, or if only a part was adapted."""
    tasks: Tasks = vars(model)[TASKS]
    is_small = tasks.small_checkpoints and not prefix
    if (is_small or (tasks.in_state_dict and (prefix or not hasattr(model, "save_pretrained")))) and active_name(model):
        metadata = files.what_to_save(model)
        if is_small:
            metadata["backbone"] = asdict(files.fingerprint_of(model, set(metadata["others"]), state))
            for name in state.keys() - {*metadata["adapters"].values(), *metadata["others"]}:
                del state[name]
        state[prefix + TASKS] = torch.frombuffer(bytearray(json.dumps(metadata).encode()), dtype=torch.uint8).clone()


def _before_loading(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """A small checkpoint takes the rest from the model itself."""
    if (text := state.pop(prefix + TASKS, None)) is None:
        return
    metadata = files.parsed(text.cpu().numpy().tobytes(), "The checkpoint")
    if active_name(model):
        ours = files.parsed(json.dumps(files.what_to_save(model)).encode(), "The model")
        for what, then, now in zip(("label names", "options"), _meaning(metadata), _meaning(ours), strict=True):
            if then and now and then != now:
                raise OQCError(f"The checkpoint was trained with the {what} {then}, and this model has {now}.")
    if backbone := metadata["backbone"]:
        if not backbone.equals(files.fingerprint_of(model, set(metadata["others"]))):
            raise OQCError("This is not the backbone that the checkpoint was trained on: their weights differ.")
        for name, tensor in tensors_of(model).items():
            if not tensor.requires_grad:
                state.setdefault(prefix + name, tensor)


def _meaning(metadata: dict[str, Any]) -> tuple[Any, Any]:
    """What changes the meaning of weights without changing their names or shapes."""
    return metadata["model"].get("labels"), [{call.recipe.kind: call.recipe.options} for call in metadata["calls"]]
