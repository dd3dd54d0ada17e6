"""Probes of the code that trains a model. `oqc.models.probe` says how probes are taken.

Each runs on a fixed toy, at a fixed learning rate, so that rows with different settings can be compared.
"""

from typing import Any

import torch
from torch import Tensor, nn

from oqc.config.settings import OptimizerSettings, ScheduleSettings, Settings
from oqc.models.aux_loss import aux_layers
from oqc.models.base import Model
from oqc.models.probe import exact, filled, flat, noise, summary
from oqc.records.code import Probes, probe_key
from oqc.tasks.base import Task
from oqc.training.optimizers import learning_rate
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime
from oqc.training.step import TrainStep

_CPU = torch.device("cpu")
_RATES = {"lr": 0.01, "weight_decay": 0.5}
_PLAIN_SGD = OptimizerSettings.model_validate({"name": "probe", "_target_": "torch.optim.SGD", **_RATES})


def probe_run(task: Task, model: Model) -> Probes:
    """Probe all the code that a run's result depends on. `model` is untrained, and is left as it is."""
    settings = task.settings
    optimizer, decay = settings.optimizer.model_copy(update=_RATES), settings.schedule.decay
    probes = {
        **task.probes(model),
        probe_key("training step"): _steps(settings, _PLAIN_SGD),
        probe_key("optimizer", optimizer.model_dump(exclude_none=True)): _steps(settings, optimizer),
        probe_key("schedule", "constant"): _rates("constant"),
        probe_key("schedule", decay): _rates(decay),
    }
    if aux_layers(model):
        probes[probe_key("training step", "aux_loss")] = _steps(settings, _PLAIN_SGD, _AuxToy)
    return probes


class _Toy(Model):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 6))
        self.head = nn.Linear(6, 3)
        self.faint = nn.Parameter(torch.empty(1, 6))  # its gradient is small enough to show an epsilon

    def no_weight_decay(self) -> list[str]:
        return ["faint"]

    def forward(self, inputs: Tensor, factors: Tensor) -> Tensor:
        return self.head(factors * self.blocks(inputs) + 1e-6 * self.faint)


class _AuxToy(_Toy):
    def aux_loss(self) -> Tensor:
        return next(self.head.parameters()).square().mean()


def _steps(settings: Settings, optimizer: OptimizerSettings, toy: type[_Toy] = _Toy) -> list[float]:
    settings = settings.model_copy(update={"optimizer": optimizer, "label_smoothing": 0.1, "clip_norm": 1.0})
    with exact():
        model, figures = filled(toy()), []
        runtime = Runtime(_CPU, "float32", compiled=False, cuda_graphs=False, micro_batch=4)
        step, before = TrainStep(model, settings, runtime, Ranks()), flat(model.parameters())
        for seed, scale in enumerate((0.1, 1, 10, 1)):  # some gradients are clipped, and some are not
            inputs, targets = noise(8, 5, seed=seed), noise(8, 3, seed=seed).softmax(1)
            figures.append(step(inputs, targets, scale * noise(8, 1), lr=optimizer.lr)[:2])
        return summary([flat(figures), flat(model.parameters()) - before])


def _rates(decay: Any) -> list[float]:
    schedule = ScheduleSettings(warmup=0.25, decay=decay)
    return summary([torch.tensor([learning_rate(step, 20, 1.0, schedule) for step in range(20)])])
