"""From `ffn` settings to a function that makes the layer, whether ours or the user's."""

import importlib
import inspect
import sys
from collections.abc import Callable

from torch import nn

from oqc.config.paths import user_code_dirs
from oqc.config.settings import FFNSettings
from oqc.errors import OQCError, suggest


def import_target(target: str) -> Callable[..., nn.Module]:
    sys.path.extend(str(folder) for folder in user_code_dirs() if str(folder) not in sys.path)
    module, _, name = target.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise OQCError(
            f"Cannot import ffn._target_={target}: {error}. Give module.Class, with the module installed, "
            "in the working folder, or beside the config folder."
        ) from error


def ffn_factory(ffn: FFNSettings, width: int, grid: tuple[int, int]) -> Callable[[int], nn.Module]:
    """A function from the hidden width to a new layer."""
    layer = import_target(ffn.target)
    parameters = inspect.signature(layer).parameters
    options = ffn.options | ({"grid": grid} if "grid" in parameters else {})
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in options.keys() - parameters.keys():
            raise OQCError(f"Unknown key ffn.{key}: {ffn.target} does not take it. {suggest(key, parameters)}")

    def make(hidden: int) -> nn.Module:
        try:
            return layer(width, hidden, **options)
        except (TypeError, ValueError) as error:
            raise OQCError(f"Cannot build ffn={ffn.name} at width {width}, hidden {hidden}: {error}") from error

    return make
