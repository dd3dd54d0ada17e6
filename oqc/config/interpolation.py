"""Resolves `${...}` in a run's config, so that each one reads the value that the run really has."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from omegaconf import OmegaConf

from oqc.config.checking import dotted_keys
from oqc.config.limits import MAX_VALUES
from oqc.config.settings import Settings
from oqc.errors import OQCError

Values = dict[str, Any]

_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.]+)")


def find(written: Values) -> Iterator[str]:
    """The text of each value of the run that holds an interpolation."""
    for value in dotted_keys(_of_the_run(written)).values():
        if not isinstance(value, dict) and "${" in (text := str(value)):
            yield text


def resolve(written: Values, check: Callable[[Values], Settings]) -> Settings:
    """`check` makes settings of plain values. It also derives values that are written as null, such as `ffn.rank`."""
    if not any(sign in str(_of_the_run(written)) for sign in ("${", "???")):
        return check(_of_the_run(written))
    _refuse_explosion(written)
    settings = check(_resolved(written))
    for _ in find(written):  # a derived value may in turn depend on an interpolation
        values = _resolved(_with_nulls_filled(written, settings.model_dump(mode="json")))
        before, settings = settings, check(_with_nulls_restored(written, values))
        if settings == before:
            break
    return settings


def _of_the_run(written: Values) -> Values:
    """The section `study` also describes other runs, whose interpolations need not resolve in this one."""
    return {key: value for key, value in written.items() if key != "study"}


def _resolved(written: Values) -> Values:
    config = OmegaConf.create(written)
    values = {key: config[key] for key in _of_the_run(written)}
    return {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }


def _with_nulls_filled(written: Any, derived: Any) -> Any:
    if isinstance(written, dict) and isinstance(derived, dict):
        return {key: _with_nulls_filled(value, derived.get(key)) for key, value in written.items()}
    return derived if written is None else written


def _with_nulls_restored(written: Any, values: Any) -> Any:
    if isinstance(written, dict):
        return {key: _with_nulls_restored(written[key], value) for key, value in values.items()}
    return None if written is None else values


def _refuse_explosion(written: Values) -> None:
    """OmegaConf resolves a value anew for each reference to it, which can take exponential time."""
    values = dotted_keys(_of_the_run(written))

    @cache
    def size(key: str) -> int:
        if isinstance(value := values.get(key), dict):
            return sum(size(f"{key}.{name}") for name in value)
        references = _REFERENCE.findall(str(value))
        # Leading dots make a reference relative: each goes up one level.
        return 1 + sum(size(".".join([*key.split(".")[: -len(dots)], name])) for dots, name in references)

    for key in values:
        if size(key) > MAX_VALUES:
            raise OQCError(f"{key} is too large. The limit is {MAX_VALUES:,} values, with interpolations written out.")
