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
    parameters = parameters_of(group, target)
    if not takes_any_key(parameters):
        for key in options.keys() - parameters.keys():
            raise OQCError(f"Unknown key {group}.{key}: {target} does not take it. {suggest(key, parameters)}")
    wanted = {key: value for key, value in offered.items() if key in parameters}
    return partial(_imported(group, target), **{**options, **wanted})


def parameters_of(group: str, target: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(_imported(group, target)).parameters


def takes_any_key(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _imported(group: str, target: str) -> Callable[..., Any]:
    sys.path.extend(str(folder) for folder in user_code_dirs() if str(folder) not in sys.path)
    module, _, name = target.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise OQCError(
            f"Cannot import {group}._target_={target}: {error}. Give module.Class, with the module installed, "
            "in the working folder, or beside the config folder."
        ) from error
