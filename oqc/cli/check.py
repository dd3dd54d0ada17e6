"""Try a feed-forward layer or adapter before training it: its size, its gradients, and one batch. Writes nothing."""

from __future__ import annotations

import argparse
import math
import traceback
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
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
        mlp = None
        if settings.model and settings.ffn:
            matched = settings.ffn.match and settings.ffn.hidden is None
            _show("hidden width", f"{model.hidden} ({'matched' if matched else 'not matched'})")
            with seeded(0):
                mlp = model_for(settings.model_copy(update={"ffn": compose_settings(["ffn=mlp"]).ffn}))
        _show("parameters", _against(model, mlp, count_parameters))
        _show("trainable", f"{count_parameters(model, trainable=True):,}")
        try:
            _show("multiply-adds", _against(model, mlp, lambda each: count_macs(each, settings.dataset.image_size)))
            _show("logged scalars", _some(list(model.scalars())))
            aux_is_sound = _check_aux_loss(model, settings.dataset.image_size)
            losses, idle = _overfit(model, settings, args.steps)
        except OQCError:
            raise
        except Exception as error:  # the user's code may raise anything
            raise OQCError(_describe(error, settings)) from error
    fitted = losses[-1] < _FITTED_LOSS
    _show("without gradient", _some(idle))
    _show(
        "overfits a batch",
        f"{'yes' if fitted else 'no'}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps",
    )
    return int(bool(idle) or not fitted or not aux_is_sound)


def _against(model: Classifier, mlp: Classifier | None, count: Callable[[Classifier], int]) -> str:
    if mlp is None:
        return f"{count(model):,}"
    own, budget = count(model), count(mlp)
    return f"{own:,} ({own / budget - 1:+.2%} against the MLP's {budget:,})"


def _check_aux_loss(model: Classifier, size: int) -> bool:
    """Shows it, if there is one. It must be finite, and reach a weight."""
    import torch

    from oqc.models.aux_loss import aux_layers, aux_loss

    layers = aux_layers(model.train())

    def after(images: torch.Tensor) -> torch.Tensor:
        model(images, torch.ones(len(images), len(model.drop_path_rates)))
        return torch.as_tensor(aux_loss(layers))

    images = torch.randn(_IMAGES, 3, size, size)
    whole = after(images)
    if not layers:
        stray = [name for name, module in model.named_modules() if getattr(module, "aux_loss", None) is not None]
        _show(
            "auxiliary loss", f"unused: aux_loss must be a method, and is none in {_some(stray)}" if stray else "none"
        )
        return not stray
    value, halves = whole.item(), fmean(after(half).item() for half in images.chunk(2))
    if not (math.isfinite(value) and whole.requires_grad):
        _show("auxiliary loss", f"{value:.4g}, {'without gradient' if math.isfinite(value) else 'not finite'}")
        return False
    note = f", but {halves:.4g} over the batch's halves: unless that is noise, micro_batch changes the result"
    _show("auxiliary loss", f"{value:.4g}{'' if math.isclose(value, halves, rel_tol=1e-4) else note}")
    return True


def _overfit(model: Classifier, settings: Settings, steps: int) -> tuple[list[float], list[str]]:
    """Each step's loss on random images, which need no download, and the parameters whose gradient was always zero."""
    import torch
    import torch.nn.functional as F

    from oqc.models.aux_loss import aux_layers, aux_loss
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
        (loss + aux_loss(aux_layers(model))).backward()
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
