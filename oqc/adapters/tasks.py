"""The tasks of one backbone. The active one is part of the model, and the others wait outside it at no cost.

A task has its adapters, and its own values for some of the model's attributes, such as the head's weights and the label
names. Switching exchanges references, and copies nothing.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from oqc.adapters.attach import compute_in
from oqc.adapters.families import is_users
from oqc.adapters.insert import Planned
from oqc.adapters.modules import Adapter
from oqc.adapters.quantized import exempt_from_quantizing
from oqc.adapters.recipe import Recipe
from oqc.errors import OQCError, first_few, suggest

TASKS = "oqc_adapters"  # an attribute of the model, and a key of its state_dict
DEFAULT = "default"  # the task of calls without a name


@dataclass(eq=False)
class Slot:
    """An attribute that has one value in a task, and another in the plain backbone."""

    owner: Any
    name: str
    waiting: Any  # the value that is not in use

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.name, None)

    def exchange(self) -> None:
        value = self.value
        setattr(self.owner, self.name, self.waiting)
        self.waiting = value


@dataclass(eq=False)
class Task:
    """Except for `enter`, its methods are for the active task."""

    calls: list[tuple[Recipe, list[Planned]]] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    callers: set[nn.Module] = field(default_factory=set)  # the user's own modules around those that have its tensors
    always_saved: set[str] = field(default_factory=set)  # tensors of the backbone that a new process would not have

    @property
    def planned(self) -> list[Planned]:
        return [each for _, planned in self.calls for each in planned]

    def enter(self) -> None:
        for slot in self.slots:
            slot.exchange()
        self.match_types()
        for each in self.planned:
            each.attach()

    def leave(self) -> None:
        for each in self.planned:
            each.detach()
        for slot in self.slots:
            slot.exchange()
            if isinstance(slot.waiting, nn.Parameter):
                compute_in(slot.owner, None)
        for module in self.callers:
            compute_in(module, None)

    def match_types(self) -> None:
        """A module with float32 weights in a backbone of 16 bits goes on computing in the backbone's type."""
        for slot in self.slots:
            plain = slot.waiting
            if isinstance(plain, nn.Parameter) and plain.ndim and plain.itemsize < slot.value.itemsize:
                for module in (slot.owner, *self.callers):  # a caller may use such a weight directly
                    compute_in(module, plain.dtype)

    def set(self, owner: Any, name: str, value: Any, plain: Any = None) -> None:
        """Give an attribute a value for this task alone. The backbone keeps its value, or gets `plain`."""
        if not any(slot.owner is owner and slot.name == name for slot in self.slots):
            self.slots.append(Slot(owner, name, getattr(owner, name, None) if plain is None else plain))
        setattr(owner, name, value)

    def take(self, model: nn.Module, tensors: Mapping[Tensor, Tensor]) -> None:
        """Replace tensors of `model` for this task alone. Where one replaces itself, the backbone gets a copy."""
        plain = {old: _copy(old) if new is old else old.requires_grad_(False) for old, new in tensors.items()}
        for module in model.modules():
            for name, old in [*module._parameters.items(), *module._buffers.items()]:
                if old is not None and old in tensors:
                    self.set(exempt_from_quantizing(module), name, new := tensors[old], plain[old])
                    sizes = ("out_features", "num_embeddings") if name == "weight" and new.shape != old.shape else ()
                    for size in (size for size in sizes if hasattr(module, size)):
                        self.set(module, size, len(new))
        owners = {slot.owner for slot in self.slots if isinstance(slot.owner, nn.Module)}
        self.callers |= {each for each in model.modules() if is_users(each) and owners.intersection(each.children())}

    @property
    def tensors(self) -> frozenset[Tensor]:
        """Those that it has in place of the backbone's."""
        found = (vars(slot.owner).get(kind, {}).get(slot.name) for slot in self.slots for kind in _TENSORS)
        return frozenset(tensor for tensor in found if tensor is not None)

    @property
    def weights(self) -> list[Tensor]:
        """Its tensors, and the weights of its adapters."""
        return [*self.tensors, *(weight for each in self.planned for weight in each.weights)]


_TENSORS = ("_parameters", "_buffers")


def _copy(tensor: Tensor) -> Tensor:
    copy = tensor.detach().clone()
    copy = nn.Parameter(copy, requires_grad=False) if isinstance(tensor, nn.Parameter) else copy
    vars(copy).update(vars(tensor))  # transformers marks the weights that it has loaded
    return copy


@dataclass(eq=False)
class Tasks:
    """All tasks of a model, or of a part that was adapted by itself."""

    trainable: set[str]  # the parameters that could train before the first task came
    in_state_dict: bool = False  # whether a `state_dict` says how to insert the adapters
    small_checkpoints: bool = False
    by_name: dict[str, Task] = field(default_factory=dict)
    active: str | None = None

    @property
    def current(self) -> Task | None:
        return None if self.active is None else self.by_name[self.active]

    def switch(self, name: str | None) -> None:
        """A name that it does not have gives the plain backbone."""
        if (name := name if name in self.by_name else None) != self.active:
            if task := self.current:
                task.leave()
            self.active = name
            if task := self.current:
                task.enter()

    def begin(self, name: str) -> Task:
        """Switch to a task, which may be new."""
        task = self.by_name.setdefault(name, Task())
        self.switch(name)
        return task


def adapted_parts(model: nn.Module) -> dict[str, tuple[nn.Module, Tasks]]:
    """`model` and each part that was adapted separately, by the prefix of that part's names."""
    return {prefix: (part, vars(part)[TASKS]) for prefix, part in by_prefix(model).items() if TASKS in vars(part)}


def by_prefix(model: nn.Module) -> dict[str, nn.Module]:
    return {path and f"{path}.": part for path, part in model.named_modules()}


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers that a `state_dict` has, under each of their names."""
    return {
        f"{path}.{name}".lstrip("."): tensor
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def task_names(model: nn.Module) -> list[str]:
    return list(dict.fromkeys(name for _, tasks in adapted_parts(model).values() for name in tasks.by_name))


def active_name(model: nn.Module) -> str | None:
    return next((tasks.active for _, tasks in adapted_parts(model).values() if tasks.active), None)


def known_name(name: str, known: list[str]) -> str:
    if name not in known:
        raise OQCError(f"The model has no task {name!r}. {suggest(str(name), known) if known else 'It has none.'}")
    return name


@contextmanager
def switched(model: nn.Module, name: str | None) -> Iterator[None]:
    """Use another task for a while."""
    before = {tasks: tasks.active for _, tasks in adapted_parts(model).values()}
    try:
        for tasks in before:
            tasks.switch(name)
        yield
    finally:
        for tasks, active in before.items():
            tasks.switch(active)


def own_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """All parameters that do not belong to an adapter."""
    ours = {weight for module in model.modules() if isinstance(module, Adapter) for weight in module.parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight not in ours}


def check_switch(model: nn.Module, parts: Collection[Tasks], name: str | None) -> None:
    """Where there are several tasks, all that trains must belong to the active one, and `name` must be whole."""
    modules = set(model.modules())
    trains = {w for module in modules for w in module._parameters.values() if w is not None and w.requires_grad}
    if trains := trains.difference(*(tasks.current.weights for tasks in parts if tasks.current)):
        shared = [key for key, weight in model.named_parameters() if weight in trains]
        raise OQCError(
            f"All tasks would share {first_few(shared)}, so training one would change the others. Give add_adapters "
            "the whole model, with what else should train in heads=, and a new head's labels in labels=."
        )
    for task in (tasks.by_name[name] for tasks in parts if name is not None and name in tasks.by_name):
        owners = [slot.owner for slot in task.slots if isinstance(slot.owner, nn.Module)]
        if not modules.issuperset([*owners, *(each.site.target for each in task.planned)]):
            raise OQCError(f"A module that the task {name} needs has been replaced. Put the earlier one back.")


def unwrapped(model: Any) -> nn.Module:
    """Removes the wrappers of torch.compile and data parallelism, which the model may not have when it is loaded."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model
