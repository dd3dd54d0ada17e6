"""The optimizers of a run, and their learning rate at each step."""

import math

import torch
from torch import nn
from torch.optim import Optimizer

from oqc.config.settings import OptimizerSettings, ScheduleSettings
from oqc.models.classifier import Classifier
from oqc.training.muon import Float32Muon
from oqc.training.runtime import has_bfloat16


def learning_rate(step: int, steps: int, peak: float, schedule: ScheduleSettings) -> float:
    """Linear warm-up to `peak`, then decay toward zero. `step` counts from 0."""
    warmup = round(schedule.warmup * steps)
    if step < warmup:
        return peak * (step + 1) / warmup
    done = (step - warmup) / (steps - warmup)
    return peak * {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[schedule.decay]


def undecayed_names(model: nn.Module) -> set[str]:
    """Vectors (biases, norms, gates), and what any module lists in its `no_weight_decay()`, such as positions."""
    names = {name for name, parameter in model.named_parameters() if parameter.ndim <= 1}
    for prefix, module in model.named_modules():
        if callable(listed := getattr(module, "no_weight_decay", None)):
            names |= {f"{prefix}.{name}".lstrip(".") for name in listed()}
    return names


def build_optimizers(model: Classifier, settings: OptimizerSettings) -> list[Optimizer]:
    """One optimizer, or for Muon two: it takes the blocks' matrices, and AdamW takes the rest."""
    undecayed, in_blocks = undecayed_names(model), set(model.blocks.parameters())
    matrices, decayed, plain = [], [], []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name in undecayed:
            plain.append(parameter)
        elif settings.name == "muon" and parameter.ndim == 2 and parameter in in_blocks:
            matrices.append(parameter)
        else:
            decayed.append(parameter)

    lr, decay, momentum = settings.lr, settings.weight_decay, settings.momentum or 0.0
    groups = [{"params": decayed, "weight_decay": decay}, {"params": plain, "weight_decay": 0.0}]
    device = next(model.parameters()).device
    fused = device.type in ("cpu", "cuda")
    if settings.name == "sgd":
        return [torch.optim.SGD(groups, lr, momentum, nesterov=momentum > 0)]
    optimizers: list[Optimizer] = [torch.optim.AdamW(groups, lr, settings.betas or (0.9, 0.999), fused=fused)]
    if matrices:
        muon = Float32Muon if device.type == "cpu" and not has_bfloat16(device) else torch.optim.Muon
        optimizers.append(muon(matrices, lr, decay, momentum, adjust_lr_fn="match_rms_adamw"))
    return optimizers
