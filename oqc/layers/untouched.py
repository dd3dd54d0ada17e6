"""Whether a fast path may read a part's weights in place of calling it."""

from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook


def mark_as_built(layer: nn.Module) -> None:
    """The mark survives copying, and no module that takes a part's place has it."""
    for module in layer.modules():
        module.built_as = type(module)  # type: ignore[assignment]


def untouched(*parts: nn.Module | None) -> bool:
    """Whether calling each part, and each module in it, would do just what its weights say.

    LoRA replaces a module, a parametrization its type, offloading its `forward`, and quantisation its weight's
    type. Pruning adds a hook, and torch has no public way to ask for those.
    """
    return not _has_any_global_hook() and all(
        getattr(module, "built_as", None) is type(module)
        and not (module._forward_pre_hooks or module._forward_hooks)
        and not (module._backward_pre_hooks or module._backward_hooks)
        and "forward" not in module.__dict__
        and getattr(module, "padding_mode", "zeros") == "zeros"
        and all(type(weight) in (nn.Parameter, Tensor) for weight in module.parameters(recurse=False))
        for part in parts
        if part is not None
        for module in part.modules()
    )
