"""One optimizer step on one global batch. Nothing in it makes the CPU wait for the device."""

from collections.abc import Callable
from contextlib import nullcontext
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oqc.config.settings import Settings
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.base import Model
from oqc.tasks import task_for
from oqc.training.compiling import compile_blocks
from oqc.training.graphs import Graphed
from oqc.training.kernels import choose_kernels
from oqc.training.optimizers import build_optimizers
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime, denormals_as_zero


def count_passes(examples: int, most: int) -> int:
    """Choose the number of forward passes for a batch. Equal passes are preferred, since each size is compiled anew."""
    fewest = ceil(examples / most)
    return next((passes for passes in range(fewest, 2 * fewest + 1) if examples % passes == 0), fewest)


class TrainStep:
    def __init__(self, model: Model, settings: Settings, runtime: Runtime, ranks: Ranks) -> None:
        self.model, self.settings, self.runtime, self.ranks = model, settings, runtime, ranks
        self.loss = task_for(settings).loss
        model.to(runtime.device)
        for module in model.modules():
            # On a CPU, and at so few tokens, two batched products beat the fused kernel.
            if hasattr(module, "fused_attn") and runtime.device.type == "cpu":
                module.fused_attn = False  # type: ignore[assignment]
        dtype, context = getattr(torch, runtime.precision), settings.dataset.example_size
        choose_kernels(model, dtype, compiled=runtime.compiled, context=context)
        if runtime.compiled:
            compile_blocks(model)
        self.optimizers = build_optimizers(model, settings.optimizer)
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "float16")
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.aux_layers = aux_layers(model)
        self._shared = DistributedDataParallel(model) if ranks.size > 1 else None
        self._gradients: Callable[..., Tensor] = self._compute_gradients
        # DDP and the scaler keep state in Python, which a replay would skip.
        if runtime.cuda_graphs and runtime.device.type == "cuda" and not (self._shared or self.scaler.is_enabled()):
            self._gradients = Graphed(self._compute_gradients)

    @denormals_as_zero()
    def __call__(self, *batch: Tensor, lr: float) -> Tensor:
        """Every rank passes the whole global batch. Returns [loss, gradient norm before clipping, auxiliary loss]."""
        figures = self._gradients(*batch)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            self.scaler.step(optimizer)
        self.scaler.update()
        return figures

    def _compute_gradients(self, *batch: Tensor) -> Tensor:
        self.model.zero_grad()
        size = len(batch[0])
        mine = self.ranks.share(size)
        passes = count_passes(mine.stop - mine.start, self.runtime.micro_batch)
        parts = zip(*(tensor[mine].tensor_split(passes) for tensor in batch), strict=True)
        totals = torch.zeros(2, device=self.runtime.device)
        for index, (inputs, targets, *arguments) in enumerate(parts, start=1):
            with self._shared.no_sync() if self._shared and index < passes else nullcontext():
                with self.runtime.autocast():
                    outputs = (self._shared or self.model)(inputs, *arguments)
                    # A mean over this pass, which counts by its share of the batch.
                    extra = aux_loss(self.aux_layers) * (len(inputs) / size)
                loss = self.loss(outputs, targets) / size
                # DDP averages the ranks' gradients, and we want their sum.
                self.scaler.scale((loss + extra) * self.ranks.size).backward()
            with torch.no_grad():
                totals[0] += loss
                totals[1] += extra
        loss, extra = self.ranks.sum(totals)
        return torch.stack([loss, self._clip(), extra])

    def _clip(self) -> Tensor:
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if self.settings.clip_norm is not None:
            nn.utils.clip_grads_with_norm_(self._parameters, self.settings.clip_norm, norm)
        # The CPU learns of a NaN only later. The weights must stay finite until then, to show where it arose.
        for gradient in gradients:
            gradient.nan_to_num_(0.0, 0.0, 0.0)
        # Under a scaler an overflow is routine: it skips that step.
        return norm.nan_to_num(0.0, 0.0) if self.scaler.is_enabled() else norm

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        if state["scaler"]:  # empty when the run began in another precision
            self.scaler.load_state_dict(state["scaler"])
