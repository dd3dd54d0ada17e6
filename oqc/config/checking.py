"""Turning plain values into typed ones, with messages in the terms of the command line."""

from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from oqc.errors import OQCError, suggest

M = TypeVar("M", bound=BaseModel)


def dotted_keys(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every key at any depth, with its value."""
    keys = {f"{prefix}{key}": value for key, value in tree.items()}
    for key, value in tree.items():
        if isinstance(value, dict):
            keys |= dotted_keys(value, f"{prefix}{key}.")
    return keys


def unknown_key(key: str, known: Iterable[str]) -> OQCError:
    others = [name for name in known if name != key]
    # `lr` means `optimizer.lr`, however far apart the spellings are.
    if nested := [name for name in others if name.rpartition(".")[2] == key.rpartition(".")[2]]:
        return OQCError(f"Unknown key {key}. Did you mean {' or '.join(nested)}?")
    siblings = [name for name in others if name.rpartition(".")[0] == key.rpartition(".")[0]]
    return OQCError(f"Unknown key {key}. {suggest(key, siblings or others)}")


def validated(kind: type[M], values: Any, section: str = "") -> M:
    """`values` as a `kind`. `section` is their place in the config, such as "ffn."."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        first = problems[0]
        if first["type"] == "value_error":
            raise OQCError(f"{first['ctx']['error']}.") from error
        key = section + _key(first["loc"], values, missing=first["type"] == "missing")
        if first["type"] == "extra_forbidden":
            raise unknown_key(key, dotted_keys(values, section)) from error
        if first["type"] == "missing":
            raise OQCError(f"The config has no {key}. Add it.") from error
        # A union fails once for each of its members.
        same_key = [problem for problem in problems if section + _key(problem["loc"], values) == key]
        wanted = ", or ".join(dict.fromkeys(problem["msg"].removeprefix("Input should ") for problem in same_key))
        raise OQCError(
            f"{key}={first['input']} is not valid: it should {wanted}.{_spelling(first['input'], wanted)}"
        ) from error


def _spelling(value: Any, wanted: str) -> str:
    """A hint for the cases in which Hydra's grammar is not what one would guess."""
    if isinstance(value, str) and value.lower() == "none":
        return " No value is written null."
    if isinstance(value, list) and wanted in ("be a valid number", "be a valid integer"):
        return " The values of a grid are written a,b, without brackets."
    return " A list is written [a,b], also for one entry." if "valid list" in wanted else ""


def _key(location: tuple[int | str, ...], values: Any, missing: bool = False) -> str:
    """The part of pydantic's location that names config keys, without the members of unions."""
    parts = []
    for part in location:
        if not isinstance(values, dict) or (part not in values and not missing):
            break
        parts.append(str(part))
        values = values.get(part)
    return ".".join(parts)
