"""The error that users are meant to see, and helpers for its messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class OQCError(Exception):
    """Bad input or a bad environment. The message names cause and remedy; commands print it and no more."""


def first_few(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or all of them when none is near."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(choices)}."
