"""Watching a model's own layers as it runs, and leaving it as it was."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from oqc.layers.complement import Trace
from oqc.layers.feed_forward import FeedForward


class Step(NamedTuple):
    """One layer's work on one batch."""

    depth: int  # the layer's place among those with a complement
    layer: FeedForward
    main: Tensor  # b, [batch, tokens, H]
    trace: Trace


def complement_layers(model: nn.Module) -> list[FeedForward]:
    return [m for m in model.modules() if isinstance(m, FeedForward) and m.complement is not None]


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients or autocast. Modes and random state are put back afterwards."""
    device = device_of(model)
    with ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(replaced(module, "training", False))
            if isinstance(module, FeedForward):  # only training checks the fused kernels before it uses them
                stack.enter_context(replaced(module, "kernels", ()))
        # A user's own layer may draw numbers in any mode.
        generators = [] if device.type == "cpu" else [device]
        stack.enter_context(torch.random.fork_rng(generators, device_type=device.type))
        # A compiled block would miss the hooks, or be compiled again for them.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield


def observe(model: nn.Module, inputs: Tensor, batch_size: int, on_step: Callable[[Step], None]) -> None:
    """Run the model in its direct form, and hand over each complement's steps as they are computed."""

    def hook(depth: int, layer: FeedForward, _: nn.Module, given: Sequence[Tensor], trace: Trace) -> None:
        on_step(Step(depth, layer, given[1], trace))

    with ExitStack() as stack:
        for depth, layer in enumerate(complement_layers(model)):
            assert layer.complement is not None
            stack.enter_context(replaced(layer, "factored", False))
            stack.enter_context(layer.complement.register_forward_hook(partial(hook, depth, layer)))
        device = device_of(model)
        for batch in inputs.split(batch_size):
            model(batch.to(device))
