"""The loss that layers add through a method `aux_loss()`, such as a router's."""

from torch import Tensor, nn

from oqc.errors import OQCError


def aux_layers(module: nn.Module) -> list[nn.Module]:
    """Find the outermost modules that have the method. Each includes its parts' losses, so none counts twice."""
    if callable(getattr(module, "aux_loss", None)):
        return [module]
    return [layer for child in module.children() for layer in aux_layers(child)]


def aux_loss(layers: list[nn.Module]) -> Tensor | float:
    """Sum the layers' auxiliary losses from the last forward pass."""
    total: Tensor | float = 0.0
    for layer in layers:
        loss = layer.aux_loss()  # type: ignore[operator]
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            given = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            raise OQCError(f"{type(layer).__name__}.aux_loss() must return a tensor with one number, not {given}.")
        total = total + loss.float().reshape(())
    return total
