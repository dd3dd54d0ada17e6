"""One optimizer step on one global batch. Nothing in it makes the host wait for the device."""

from collections.abc import Callable
from contextlib import nullcontext
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oqc.config.settings import Settings
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.classifier import Classifier
from oqc.training.compiling import compile_blocks
from oqc.training.graphs import Graphed
from oqc.training.kernels import choose_kernels
from oqc.training.optimizers import build_optimizers
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime, denormals_as_zero


def count_passes(images: int, most: int) -> int:
    """Into how many forward passes to cut a batch: equal ones where possible, as each size compiles anew."""
    fewest = ceil(images / most)
    return next((passes for passes in range(fewest, 2 * fewest + 1) if images % passes == 0), fewest)


class TrainStep:
    def __init__(self, model: Classifier, settings: Settings, runtime: Runtime, ranks: Ranks) -> None:
        self.model, self.settings, self.runtime, self.ranks = model, settings, runtime, ranks
        model.to(runtime.device)
        for module in model.modules():
            # On a CPU, and at so few tokens, two batched products beat the fused kernel.
            if hasattr(module, "fused_attn") and runtime.device.type == "cpu":
                module.fused_attn = False  # type: ignore[assignment]
        choose_kernels(model, getattr(torch, runtime.precision), compiled=runtime.compiled)
        if runtime.compiled:
            compile_blocks(model)
        self.optimizers = build_optimizers(model, settings.optimizer)
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "float16")
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.aux_layers = aux_layers(model)
        self._shared = DistributedDataParallel(model) if ranks.size > 1 else None
        self._gradients: Callable[[Tensor, Tensor, Tensor], Tensor] = self._compute_gradients
        # DDP and the scaler keep state in Python, which a replay would skip.
        if runtime.cuda_graphs and runtime.device.type == "cuda" and not (self._shared or self.scaler.is_enabled()):
            self._gradients = Graphed(self._compute_gradients)

    @denormals_as_zero()
    def __call__(self, images: Tensor, targets: Tensor, path_factors: Tensor, lr: float) -> Tensor:
        """Every rank passes the whole global batch. Returns [loss, gradient norm before clipping, auxiliary loss]."""
        figures = self._gradients(images, targets, path_factors)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            self.scaler.step(optimizer)
        self.scaler.update()
        return figures

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over the images."""
        return F.cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=self.settings.label_smoothing)

    def _compute_gradients(self, images: Tensor, targets: Tensor, path_factors: Tensor) -> Tensor:
        self.model.zero_grad()
        mine = self.ranks.share(len(images))
        passes = count_passes(mine.stop - mine.start, self.runtime.micro_batch)
        parts = zip(*(tensor[mine].tensor_split(passes) for tensor in (images, targets, path_factors)), strict=True)
        totals = images.new_zeros(2)
        for index, (part, part_targets, part_factors) in enumerate(parts, start=1):
            with self._shared.no_sync() if self._shared and index < passes else nullcontext():
                with self.runtime.autocast():
                    logits = (self._shared or self.model)(part, part_factors)
                    # A mean over this pass, which counts by its share of the batch.
                    extra = aux_loss(self.aux_layers) * (len(part) / len(images))
                loss = self.loss(logits, part_targets) / len(images)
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
        # The host learns of a NaN only later. The weights must stay finite until then, to show where it arose.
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
