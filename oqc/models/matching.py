"""Choosing the hidden width at which a model has the parameters of the budget."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from oqc.errors import OQCError

_WIDEST = 2**16


def match_width(count: Callable[[int], int], budget: int, multiple: int, tolerance: float) -> int:
    """The multiple of `multiple` whose `count(width)` is closest to `budget`. `count` must grow with width."""
    count = cache(count)
    upper = multiple
    while count(upper) < budget and upper < _WIDEST:
        upper *= 2
    widths = range(multiple, upper + 1, multiple)
    first_above = bisect_left(widths, budget, key=count)
    best = min(widths[max(first_above - 1, 0) : first_above + 1], key=lambda width: abs(count(width) - budget))
    if abs(count(best) - budget) > tolerance * budget:
        raise OQCError(
            f"No hidden width matches the budget of {budget:,} parameters within {tolerance:.1%}: the closest "
            f"multiple of {multiple} is {best}, with {count(best):,}. Lower the rank or the number of groups, "
            "raise model.match_tolerance, or pass ffn.match=false."
        )
    return best
