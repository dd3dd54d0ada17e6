"""What quantizing libraries need, so that a backbone can train and its tasks stay whole."""

from torch import Tensor, nn


def is_quantized(weight: Tensor) -> bool:
    return weight.itemsize == 1 or hasattr(weight, "quant_state") or type(weight.data) is not Tensor


def is_quantizing(module: nn.Module) -> bool:
    """A layer of bitsandbytes counts even with a plain weight, which it has if the checkpoint lacked the layer."""
    return type(module).__module__.startswith("bitsandbytes") or any(
        map(is_quantized, module.parameters(recurse=False))
    )


def keep_differentiable(model: nn.Module) -> None:
    """When bitsandbytes evaluates on some CPUs, it repacks 4-bit weights for a kernel that passes no gradients."""
    for module in model.modules():
        if getattr(module, "support_avx512bf16_for_cpu", False):
            vars(module)["support_avx512bf16_for_cpu"] = False
            module.state_dict()  # this unpacks them


def exempt_from_quantizing(module: nn.Module) -> nn.Module:
    """`quantize_dynamic` replaces linear layers, unless they say otherwise. A task needs its layers to stay."""
    if isinstance(module, nn.Linear | nn.RNNBase):
        vars(module)["qconfig"] = None
    return module
