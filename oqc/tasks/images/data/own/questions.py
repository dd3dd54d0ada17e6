"""Questions about the user's data, with answers that can be pasted into a command."""

import re
import shlex
from collections.abc import Mapping, Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from oqc.errors import OQCError


def ask(problem: str, answers: Mapping[str, str]) -> OQCError:
    """`answers` maps keys to their meaning. That is printed as a shell comment, so a whole line can be pasted."""
    width = min(max(map(len, answers)), 50)
    lines = "".join(f"\n  {keys:<{width}}  # {meaning}" for keys, meaning in answers.items())
    return OQCError(f"{problem} Add one of these lines to the command:{lines}")


def answer(**values: str | Sequence[str]) -> str:
    """Overrides of `dataset.` keys, quoted for Hydra and then for the shell."""
    return " ".join(shlex.quote(f"dataset.{name}={_for_hydra(value)}") for name, value in values.items())


def _for_hydra(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return _for_hydra(value[0]) if len(value) == 1 else f"[{','.join(map(_for_hydra, value))}]"
    is_word = re.fullmatch(r"[A-Za-z_*][\w./*-]*", value, re.ASCII)
    if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    without_interpolation = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return QuotedString(without_interpolation, Quote.double).with_quotes()
