"""Numbers and names as text, the same on every platform."""

import re
from collections.abc import Iterable
from statistics import fmean

from oqc.records.result import Hardware
from oqc.report.stats import BySeed, Contrast, sample_std


def fixed(value: float | None, digits: int = 2, sign: str = "") -> str:
    if value is None:
        return ""
    # The first rounding keeps a last-bit difference between libraries from tipping a tie.
    return f"{round(value, 9):{sign}z,.{digits}f}".replace("-", "−")


def signed(value: float | None, digits: int = 2) -> str:
    return fixed(value, digits, "+")


def scaled(count: int | None) -> str:
    """6_400_000 as `6.400 M`: four digits, enough to see a mismatch of half a percent."""
    if count is None:
        return ""
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{fixed(count / size, max(0, 4 - len(str(int(count / size)))))} {unit}"
    return str(count)


def mean_and_std(values: BySeed, digits: int = 2) -> str:
    if not values:
        return ""
    mean, std = fixed(fmean(values.values()), digits), sample_std(list(values.values()))
    return mean if std is None else f"{mean} ± {fixed(std, digits)}"


def with_leaks(figure: str, leaked: int) -> str:
    return f"{figure} ({leaked:,} leaked)" if figure and leaked else figure


def with_interval(found: Contrast | None, digits: int = 2) -> str:
    """Format a difference with its interval. A level other than 95% is named."""
    if found is None:
        return ""
    if found.interval is None:
        return signed(found.mean, digits)
    low, high = (signed(bound, digits) for bound in found.interval)
    return f"{signed(found.mean, digits)} [{low}, {high}]" + f" at {level(found)}" * (level(found) != "95%")


def level(found: Contrast) -> str:
    return f"{100 * found.level:.3g}%"


def capitalized(text: str) -> str:
    """`str.capitalize` would lower the other letters."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def machine(hardware: Hardware) -> str:
    name = f"{hardware.name}, {counted(hardware.threads, 'thread')}" if hardware.device == "cpu" else hardware.name
    return name if hardware.world_size == 1 else f"{hardware.world_size} × {name}"


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:80]


def seed_list(seeds: Iterable[int]) -> str:
    ordered = sorted(seeds)
    return f"seed{'' if len(ordered) == 1 else 's'} {', '.join(map(str, ordered))}"
