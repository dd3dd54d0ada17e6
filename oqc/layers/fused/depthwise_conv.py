"""oneDNN's depthwise convolution as an operator that torch.compile cannot look into.

Left to itself, Inductor transposes every tensor of the backward pass from channels last to channels first
and back, which makes the compiled layer slower than the eager one. Images are [batch, rows, columns, H].
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.library.custom_op("oqc::depthwise_conv", mutates_args=())
def depthwise_conv(images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padding = weight.shape[-1] // 2
    result = F.conv2d(images.movedim(3, 1), weight, bias, padding=padding, groups=len(weight))
    return result.movedim(1, 3).contiguous()


@torch.library.custom_op("oqc::depthwise_conv_backward", mutates_args=())
def depthwise_conv_backward(images: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    d_images, d_weight, d_bias = torch.ops.aten.convolution_backward(
        grad.movedim(3, 1),
        images.movedim(3, 1),
        weight,
        bias_sizes=[len(weight)],
        stride=[1, 1],
        padding=[weight.shape[-1] // 2] * 2,
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=len(weight),
        output_mask=[True, True, True],
    )
    return d_images.movedim(1, 3).contiguous(), d_weight.contiguous(), d_bias


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor | None], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.has_bias = inputs[2] is not None


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    d_images, d_weight, d_bias = depthwise_conv_backward(*ctx.saved_tensors, grad)
    return d_images, d_weight, d_bias if ctx.has_bias else None


def _empty_gradients(images: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return images.new_empty(images.shape), weight.new_empty(weight.shape), weight.new_empty(len(weight))


depthwise_conv.register_fake(lambda images, weight, bias: images.new_empty(images.shape))
depthwise_conv_backward.register_fake(_empty_gradients)
depthwise_conv.register_autograd(_backward, setup_context=_save_inputs)
