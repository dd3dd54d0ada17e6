"""The optimizers of a run, and their learning rate at each step."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from oqc.config.settings import OptimizerSettings, ScheduleSettings
from oqc.config.targets import bind_target
from oqc.errors import OQCError
from oqc.models.base import Model, undecayed_names
from oqc.training.runtime import has_bfloat16

Groups = list[dict[str, Any]]  # the parameters that decay, and those that do not


def learning_rate(step: int, steps: int, peak: float, schedule: ScheduleSettings) -> float:
    """Linear warm-up to `peak`, then decay toward zero. `step` counts from 0."""
    warmup = round(schedule.warmup * steps)
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    return peak * {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[schedule.decay]


def build_optimizers(model: Model, settings: OptimizerSettings) -> list[Optimizer]:
    """Call `_target_(groups, lr=..., **keys)`, also with `model` if it takes that. It may return several optimizers."""
    undecayed = undecayed_names(model)
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = [
        {"params": [parameter for name, parameter in trained.items() if name not in undecayed]},
        {"params": [parameter for name, parameter in trained.items() if name in undecayed], "weight_decay": 0.0},
    ]
    keys = settings.model_dump(exclude={"name", "target"}, exclude_none=True)
    try:
        built = bind_target("optimizer", settings.target, keys, model=model)(groups)
    except (TypeError, ValueError) as error:
        raise OQCError(f"Cannot build optimizer={settings.name}: {error}") from error
    return built if isinstance(built, list) else [built]


def adamw(groups: Groups, model: Model, lr: float, weight_decay: float, betas: Any = (0.9, 0.999)) -> Optimizer:
    fused = next(model.parameters()).device.type in ("cpu", "cuda")
    return torch.optim.AdamW(groups, lr, betas, weight_decay=weight_decay, fused=fused)


def sgd(groups: Groups, lr: float, weight_decay: float, momentum: float = 0.0) -> Optimizer:
    return torch.optim.SGD(groups, lr, momentum, weight_decay=weight_decay, nesterov=momentum > 0)


def muon(
    groups: Groups, model: Model, lr: float, weight_decay: float, momentum: float = 0.0, betas: Any = (0.9, 0.999)
) -> list[Optimizer]:
    """Muon takes the blocks' decayed matrices, and AdamW takes the rest."""
    decayed, plain = groups
    in_blocks = {parameter for parameter in model.blocks.parameters() if parameter.ndim == 2}
    matrices = [parameter for parameter in decayed["params"] if parameter in in_blocks]
    others = {"params": [parameter for parameter in decayed["params"] if parameter not in in_blocks]}
    optimizers = [adamw([others, plain], model, lr, weight_decay, betas)]
    if matrices:
        device = matrices[0].device
        kind = Float32Muon if device.type == "cpu" and not has_bfloat16(device) else torch.optim.Muon
        optimizers.append(kind(matrices, lr, weight_decay, momentum, adjust_lr_fn="match_rms_adamw"))
    return optimizers


class Float32Muon(torch.optim.Muon):
    """torch's Muon always orthogonalises in bfloat16, which is ten times slower on a CPU that emulates it."""

    class _Widened(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return args[0].clone() if function is Tensor.bfloat16 else function(*args, **(kwargs or {}))

    def step(self, closure: Any = None) -> Any:
        with self._Widened():
            return super().step(closure)
