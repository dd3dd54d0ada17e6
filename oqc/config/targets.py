"""`_target_`: the class or function that a config file names, ours or the user's."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from oqc.config.paths import user_code_dirs
from oqc.errors import OQCError, suggest


def bind_target(group: str, target: str, options: Mapping[str, Any], **offered: Any) -> Callable[..., Any]:
    """`target` with the `options` of its file filled in, and those of `offered` that it asks for by name."""
    sys.path.extend(str(folder) for folder in user_code_dirs() if str(folder) not in sys.path)
    module, _, name = target.rpartition(".")
    try:
        function = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise OQCError(
            f"Cannot import {group}._target_={target}: {error}. Give module.Class, with the module installed, "
            "in the working folder, or beside the config folder."
        ) from error
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in options.keys() - parameters.keys():
            raise OQCError(f"Unknown key {group}.{key}: {target} does not take it. {suggest(key, parameters)}")
    return partial(function, **{**options, **{key: value for key, value in offered.items() if key in parameters}})
