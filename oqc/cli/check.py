"""Try a feed-forward layer or adapter before training it: its size, its soundness, and one batch. Writes nothing."""

from __future__ import annotations

import argparse
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oqc.errors import OQCError, first_few

if TYPE_CHECKING:
    from oqc.config.settings import Settings
    from oqc.models.base import Model
    from oqc.tasks.base import Batch

log = logging.getLogger(__name__)

_EXAMPLES = 8
_WARMUP_STEPS = 5
_FITTED_LOSS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as for train, such as ffn=mine model=tiny")
    parser.add_argument("--steps", type=int, default=200, help="the most steps on the batch (default: 200)")


def run(args: argparse.Namespace) -> int:
    if args.steps < 2:
        raise OQCError(f"--steps must be 2 or more, not {args.steps}.")

    from oqc.config.compose import compose_settings, with_mlp
    from oqc.models.base import undecayed_names
    from oqc.models.counting import count_macs, count_parameters
    from oqc.models.seeding import seeded
    from oqc.models.specimen import explaining_failure
    from oqc.tasks import task_for
    from oqc.training.memory import check_memory

    settings = compose_settings(args.overrides)
    check_memory(settings, "cpu")
    with seeded(settings.seed):
        task = task_for(settings)
        model = task.build()
        traits = task.examine(model)
        batch = task.random_batch(model, _EXAMPLES)
        _show("variant", settings.variant)
        mlp = None
        if settings.model and settings.ffn:
            matched = settings.ffn.match and settings.ffn.hidden is None
            _show("hidden width", f"{model.hidden} ({'matched' if matched else 'not matched'})")
            _show("mixes tokens", "yes" if traits.mixes_tokens else "no")
            reason = traits.needs_whole_batch
            _show("split batches", f"no, so micro_batch and DDP are refused: {reason}" if reason else "yes")
            with seeded(0):
                mlp = task_for(with_mlp(settings)).build()
        _show("parameters", _against(model, mlp, count_parameters))
        _show("trainable", f"{count_parameters(model, trainable=True):,}")
        with explaining_failure(f"{'adapter' if settings.adapter else 'ffn'}={settings.variant}"):
            _show("multiply-adds", _against(model, mlp, lambda each: count_macs(each, batch[0][:1])))
            _show("logged scalars", _some(list(model.scalars())))
            aux_is_sound = _check_aux_loss(model, batch)
            losses, idle = _overfit(model, batch, settings, args.steps)
    fitted = losses[-1] < _FITTED_LOSS
    # timm's own list has names that only other ViTs have.
    listed = {name for name in undecayed_names(model) if settings.ffn and ".mlp." in name}
    if unknown := sorted(listed - dict(model.named_parameters(remove_duplicate=False)).keys()):
        _show("unknown names", _some(unknown))
    _show("without gradient", _some(idle))
    _show(
        "overfits a batch",
        f"{'yes' if fitted else 'no'}: loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses)} steps",
    )
    faults = {
        "Some parameters get no gradient": bool(idle),
        "The loss or a gradient is not finite": math.isnan(losses[-1]),
        "The model does not fit one batch": losses[-1] >= _FITTED_LOSS,
        "The auxiliary loss would not train anything": not aux_is_sound,
        "no_weight_decay() names parameters that do not exist": bool(unknown),
    }
    for fault in filter(faults.get, faults):
        log.error("%s.", fault)
    return int(any(faults.values()))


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
    inputs, _, *arguments = batch
    model(inputs, *arguments)
    if not layers:
        stray = [name for name, module in model.named_modules() if getattr(module, "aux_loss", None) is not None]
        _show(
            "auxiliary loss", f"unused: aux_loss must be a method, and is none in {_some(stray)}" if stray else "none"
        )
        return not stray
    loss = torch.as_tensor(aux_loss(layers))
    fault = ", not finite" if not loss.isfinite() else "" if loss.requires_grad else ", without gradient"
    _show("auxiliary loss", f"{loss.item():.4g}{fault}")
    return not fault


def _overfit(model: Model, batch: Batch, settings: Settings, steps: int) -> tuple[list[float], list[str]]:
    """Each step's loss on the batch, and the parameters whose gradient was always zero."""
    from oqc.training.ranks import Ranks
    from oqc.training.runtime import Runtime, choose_device, choose_precision
    from oqc.training.step import TrainStep

    device = choose_device(settings.device)
    runtime = Runtime(
        device, choose_precision(settings.precision, device), compiled=False, cuda_graphs=False, micro_batch=_EXAMPLES
    )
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


def _show(label: str, value: str) -> None:
    print(f"{label:<18}{value}", flush=True)


def _some(names: list[str]) -> str:
    return first_few(names, 4) or "none"
