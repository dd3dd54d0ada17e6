"""Try a feed-forward layer or adapter before training it: its size, its gradients, and one batch. Writes nothing."""

from __future__ import annotations

import argparse
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from oqc.errors import OQCError, first_few

if TYPE_CHECKING:
    from oqc.config.settings import Settings
    from oqc.models.base import Model
    from oqc.tasks.base import Batch

_EXAMPLES = 8
_WARMUP_STEPS = 5
_FITTED_LOSS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for train, such as ffn=mine model=tiny")
    parser.add_argument("--steps", type=int, default=200, help="the most steps on the batch (default: 200)")


def run(args: argparse.Namespace) -> int:
    if args.steps < 2:
        raise OQCError(f"--steps must be 2 or more, not {args.steps}.")

    from oqc.config.compose import compose_settings
    from oqc.models.counting import count_macs, count_parameters
    from oqc.models.seeding import seeded
    from oqc.tasks import task_for
    from oqc.training.memory import check_memory

    settings = compose_settings(args.overrides)
    check_memory(settings, "cpu")
    with seeded(settings.seed):
        task = task_for(settings)
        with _explaining_failure(settings):  # on text, building a model already tries its layer
            model = task.build()
        batch = task.random_batch(model, _EXAMPLES)
        _show("variant", settings.variant)
        mlp = None
        if settings.model and settings.ffn:
            matched = settings.ffn.match and settings.ffn.hidden is None
            _show("hidden width", f"{model.hidden} ({'matched' if matched else 'not matched'})")
            with seeded(0):
                mlp = task_for(settings.model_copy(update={"ffn": compose_settings(["ffn=mlp"]).ffn})).build()
        _show("parameters", _against(model, mlp, count_parameters))
        _show("trainable", f"{count_parameters(model, trainable=True):,}")
        with _explaining_failure(settings):
            _show("multiply-adds", _against(model, mlp, lambda each: count_macs(each, batch[0][:1])))
            _show("logged scalars", _some(list(model.scalars())))
            aux_is_sound = _check_aux_loss(model, batch)
            losses, idle = _overfit(model, batch, settings, args.steps)
    fitted = losses[-1] < _FITTED_LOSS
    _show("without gradient", _some(idle))
    _show(
        "overfits a batch",
        f"{'yes' if fitted else 'no'}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps",
    )
    return int(bool(idle) or not fitted or not aux_is_sound)


def _against(model: Model, mlp: Model | None, count: Callable[[Model], int]) -> str:
    if mlp is None:
        return f"{count(model):,}"
    own, budget = count(model), count(mlp)
    return f"{own:,} ({own / budget - 1:+.2%} against the MLP's {budget:,})"


def _check_aux_loss(model: Model, batch: Batch) -> bool:
    """Show the auxiliary loss, if there is one. It must be finite, and its gradient must reach a weight."""
    import torch

    from oqc.models.aux_loss import aux_layers, aux_loss

    layers = aux_layers(model.train())

    def after(inputs: torch.Tensor, targets: torch.Tensor, *arguments: torch.Tensor) -> torch.Tensor:
        model(inputs, *arguments)
        return torch.as_tensor(aux_loss(layers))

    whole = after(*batch)
    if not layers:
        stray = [name for name, module in model.named_modules() if getattr(module, "aux_loss", None) is not None]
        _show(
            "auxiliary loss", f"unused: aux_loss must be a method, and is none in {_some(stray)}" if stray else "none"
        )
        return not stray
    value = whole.item()
    halves = fmean(after(*half).item() for half in zip(*(tensor.chunk(2) for tensor in batch), strict=True))
    if not (math.isfinite(value) and whole.requires_grad):
        _show("auxiliary loss", f"{value:.4g}, {'without gradient' if math.isfinite(value) else 'not finite'}")
        return False
    note = f", but {halves:.4g} over the batch's halves: unless that is noise, micro_batch changes the result"
    _show("auxiliary loss", f"{value:.4g}{'' if math.isclose(value, halves, rel_tol=1e-4) else note}")
    return True


def _overfit(model: Model, batch: Batch, settings: Settings, steps: int) -> tuple[list[float], list[str]]:
    """Each step's loss on the batch, and the parameters whose gradient was always zero."""
    from oqc.training.ranks import Ranks
    from oqc.training.runtime import Runtime, choose_device
    from oqc.training.step import TrainStep

    device = choose_device(settings.device)
    runtime = Runtime(device, "float32", compiled=False, cuda_graphs=False, micro_batch=_EXAMPLES)
    step = TrainStep(model.train(), settings.model_copy(update={"label_smoothing": 0.0}), runtime, Ranks())
    idle = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    losses: list[float] = []
    for number in range(1, steps + 1):
        lr = settings.optimizer.lr * min(number / _WARMUP_STEPS, 1)
        loss, norm, _ = step(*(tensor.to(device) for tensor in batch), lr=lr).tolist()
        if not math.isfinite(loss + norm):
            return [*losses, math.nan], []
        losses.append(loss)
        # Look at all steps, since a layer that is initialized to zero blocks the gradient in the first.
        idle = {name: p for name, p in idle.items() if p.grad is None or not p.grad.any()}
        if loss < _FITTED_LOSS:
            break
    return losses, list(idle)


@contextmanager
def _explaining_failure(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OQCError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise OQCError(_describe(error, settings)) from error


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


def _some(names: list[str]) -> str:
    return first_few(names, 4) or "none"
