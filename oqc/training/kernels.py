"""A run uses a fused kernel only after it has matched the plain form at the run's own shape."""

import logging
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import gated_conv_cpu
from oqc.layers.fused.hosts import kernel_for, taps_of, with_cpp, with_triton
from oqc.layers.grid import TokenGrid
from oqc.models.precision import full_float32
from oqc.models.probe import filled

log = logging.getLogger(__name__)

_IMAGES = 5  # both kernels take four images at a time, so this tests a full group and a remainder
# The largest error allowed, relative to each tensor's norm. Rounding alone stays below a third of it.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}


def choose_kernels(model: nn.Module, dtype: torch.dtype, *, compiled: bool, context: int = 1) -> None:
    """Enable the kernels that pass the check. The model must be on its device, and trains in `dtype`.

    `context` is the length of a window of text.
    """
    alike: dict[tuple[str, str, TokenGrid], list[FeedForward]] = {}
    for layer in model.modules():
        if isinstance(layer, FeedForward) and layer.convolves and layer.factored and (layer.grid or layer.causal):
            shape = layer.grid if layer.grid and not layer.causal else (1, context)
            grid, layer.kernels = TokenGrid(*shape, layer.prefix_tokens or 0), ()
            kernel = kernel_for(layer.host, None if layer.causal else grid, next(layer.parameters()).device)
            taps = taps_of(layer.host)
            if kernel == "triton" or (kernel == "cpp" and compiled and gated_conv_cpu.is_available(dtype, taps)):
                alike.setdefault((kernel, repr(layer.host), grid), []).append(layer)

    for (kernel, _, grid), layers in alike.items():
        # The last evaluation is eager and in float32, where only the Triton kernel applies.
        fused, dtypes = (with_triton, {dtype, torch.float32}) if kernel == "triton" else (with_cpp, {dtype})
        try:
            for each in dtypes:
                _compare(fused, layers[0], grid, each)
        except Exception as error:  # a kernel can fail to build or to launch in any way
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            log.warning("The fused convolution kernel failed its check, so the run takes the plain form: %s", cause)
            return
        for layer in layers:
            layer.kernels = (kernel,)


def _compare(fused: Callable[[Any, Tensor], Tensor], layer: FeedForward, grid: TokenGrid, dtype: torch.dtype) -> None:
    """Raises unless the output and all gradients are those of the plain form in float32."""
    # Random weights, because a new layer's biases are zero and would hide a mistake.
    host, generator = filled(deepcopy(layer.host)).requires_grad_(), torch.Generator().manual_seed(0)
    device, hidden = next(host.parameters()).device, layer.hidden_features

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    images = noise(_IMAGES, grid.height, grid.width, layer.in_features).requires_grad_()
    upstream = noise(_IMAGES, grid.height * grid.width, hidden)
    inputs = {"input": images, **dict(host.named_parameters())}

    def with_gradients(b: Tensor) -> list[Tensor]:
        return [b, *torch.autograd.grad(b, list(inputs.values()), upstream.to(b.dtype))]

    with full_float32():
        expected = with_gradients(host(images.flatten(1, 2), None if layer.causal else grid))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            b = fused(host, images).flatten(1, 2)[..., :hidden]
        found = with_gradients(b)
    names = ["the output", *(f"the gradient of {name}" for name in inputs)]
    for name, ours, plain in zip(names, found, expected, strict=True):
        if not (error := ((ours - plain).norm() / plain.norm()).item()) < _TOLERANCE[dtype]:
            raise ArithmeticError(f"{name} is off by {error:.2%} in {dtype}.")
