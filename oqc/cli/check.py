"""Try a feed-forward layer or adapter before training it: its size, its gradients, and one batch. Writes nothing."""

from __future__ import annotations

import argparse
import math
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from oqc.errors import OQCError

if TYPE_CHECKING:
    from oqc.config.settings import Settings
    from oqc.models.classifier import Classifier

_IMAGES = 8
_WARMUP_STEPS = 5
_FITTED_LOSS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for train, such as ffn=mine model=tiny")
    parser.add_argument("--steps", type=int, default=200, help="the most steps on the batch (default: 200)")


def run(args: argparse.Namespace) -> int:
    if args.steps < 2:
        raise OQCError(f"--steps must be 2 or more, not {args.steps}.")

    from oqc.api import model_for
    from oqc.config.compose import compose_settings
    from oqc.models.build import seeded
    from oqc.models.counting import count_macs, count_parameters

    settings = compose_settings(args.overrides)
    with seeded(settings.seed):
        model = model_for(settings)
        _show("variant", settings.variant)
        parameters = f"{count_parameters(model):,}"
        if settings.model and settings.ffn:
            matched = settings.ffn.match and settings.ffn.hidden is None
            _show("hidden width", f"{model.hidden} ({'matched' if matched else 'not matched'})")
            mlp = settings.model_copy(update={"ffn": compose_settings(["ffn=mlp"]).ffn})
            with seeded(0):
                budget = count_parameters(model_for(mlp))
            parameters += f" ({count_parameters(model) / budget - 1:+.2%} against the MLP's {budget:,})"
        _show("parameters", parameters)
        _show("trainable", f"{count_parameters(model, trainable=True):,}")
        try:
            _show("multiply-adds", f"{count_macs(model, settings.dataset.image_size):,}")
            _show("logged scalars", _some(list(model.scalars())))
            losses, idle = _overfit(model, settings, args.steps)
        except Exception as error:  # the user's code may raise anything
            raise OQCError(_describe(error, settings)) from error
    fitted = losses[-1] < _FITTED_LOSS
    _show("without gradient", _some(idle))
    _show(
        "overfits a batch",
        f"{'yes' if fitted else 'no'}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps",
    )
    return int(bool(idle) or not fitted)


def _overfit(model: Classifier, settings: Settings, steps: int) -> tuple[list[float], list[str]]:
    """Each step's loss on random images, which need no download, and the parameters whose gradient was always zero."""
    import torch
    import torch.nn.functional as F

    from oqc.training.optimizers import build_optimizers
    from oqc.training.runtime import choose_device

    device, size = choose_device(settings.device), settings.dataset.image_size
    images = torch.randn(_IMAGES, 3, size, size).to(device)
    path_factors = torch.ones(_IMAGES, len(model.drop_path_rates), device=device)
    optimizers = build_optimizers(model.to(device).train(), settings.optimizer)
    idle = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    losses = []
    for step in range(1, steps + 1):
        model.zero_grad()
        logits = model(images, path_factors)
        loss = F.cross_entropy(logits, torch.arange(_IMAGES, device=device) % logits.shape[1])
        loss.backward()
        losses.append(loss.item())
        # Over all steps, since a layer that starts at zero hides those before it for the first.
        idle = {name: p for name, p in idle.items() if p.grad is None or not p.grad.any()}
        if losses[-1] < _FITTED_LOSS or not math.isfinite(losses[-1]):
            break
        if settings.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = settings.optimizer.lr * min(step / _WARMUP_STEPS, 1)
            optimizer.step()
    return losses, list(idle)


def _describe(error: Exception, settings: Settings) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "torch" not in Path(frame.filename).parts), frames[-1])
    return (
        f"{'adapter' if settings.adapter else 'ffn'}={settings.variant} fails on a batch, at "
        f"{Path(frame.filename).name}:{frame.lineno}: {type(error).__name__}: {error}. "
        "A layer must map [batch, tokens, width] to the same shape."
    )


def _show(label: str, value: str) -> None:
    print(f"{label:<18}{value}", flush=True)


def _some(names: list[str], most: int = 4) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest or "none"
