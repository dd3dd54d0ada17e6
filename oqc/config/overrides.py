"""Command-line overrides in Hydra's grammar: checking them, and expanding sweeps."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice, product
from math import prod

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from oqc.config.checking import validated
from oqc.config.limits import MAX_NESTING, MAX_RUNS, check_run_count
from oqc.config.paths import config_dirs, user_config_dir
from oqc.config.section import Section, Seed
from oqc.errors import OQCError, suggest

# The groups of configs/config.yaml that make up one run.
RUN_GROUPS = ("model", "ffn", "dataset", "optimizer", "augment", "adapter", "logger")
# --config-name is passed on as an override, so that it reaches each run and a study's stored command.
CONFIG_NAME = "config_name"
# These can be set whether or not the layer's file lists them.
_ALWAYS_KNOWN = ("ffn.label", "ffn.match", "ffn.hidden", "ffn.multiple", "ffn.init", "ffn.gccm_order")


def listed(overrides: Sequence[str]) -> list[str]:
    """Check a Python caller's overrides. A string or a mapping would otherwise pass for a sequence of its parts."""
    if isinstance(overrides, str | Mapping):
        raise OQCError(f'overrides must be a list of strings, such as ["ffn.rank=8"], not {overrides!r}.')
    return list(overrides)


@lru_cache(maxsize=1024)
def parse(override: str) -> Override:
    depths = accumulate((sign in "[{(") - (sign in "]})") for sign in override)
    if max(depths, default=0) > MAX_NESTING:
        raise OQCError(f"The value of {key_of(override)[:80]} is nested too deeply. The limit is {MAX_NESTING} levels.")
    try:
        return OverridesParser.create().parse_overrides([_unaliased(override)])[0]
    except HydraException as error:
        raise OQCError(
            f"Cannot read {override!r}. Write key=value, and quote a value with spaces, accents or signs: "
            "\"key='a value'\"."
        ) from error


def key_of(override: str) -> str:
    return _unaliased(override).partition("=")[0].lstrip("+~")


def _unaliased(override: str) -> str:
    """The group `model/ffn` is another name for `ffn`."""
    return re.sub(r"^([+~]*)model/ffn(?==|$)", r"\1ffn", override)


def choices(group: str) -> list[str]:
    """The options of a config group. Empty when `group` is not one."""
    below = "" if group == CONFIG_NAME else group
    return sorted({file.stem for folder in config_dirs() for file in (folder / below).glob("[!.]*.yaml")})


def chooses_files(override: str) -> bool:
    """Whether the override decides which files are read. Any other changes a value once they are merged."""
    parsed = parse(override)
    if parsed.key_or_group == CONFIG_NAME or parsed.is_hydra_override():
        return True
    is_group = any((folder / parsed.key_or_group).is_dir() for folder in config_dirs())
    return is_group and not isinstance(parsed.value(), dict)


def groups() -> dict[str, list[str]]:
    """List the bundled config groups and the user's, with their choices."""
    found = {file.parent.relative_to(top).as_posix() for top in config_dirs() for file in top.glob("*/**/*.yaml")}
    return {group: choices(group) for group in sorted(found) if not group.startswith((".", "hydra/"))}


def check(override: str) -> str:
    """Refuse an unknown choice of a group. `+ffn=x` becomes `ffn=x`, which is what it is meant to say."""
    override = _unaliased(override)
    parsed = parse(override)
    if parsed.is_sweep_override():
        raise OQCError(f"{override} lists several values. Give one, or run them all with `oqc train -m`.")
    group, choice = parsed.key_or_group, parsed.value()
    if group in _ALWAYS_KNOWN and not parsed.is_delete():
        return "++" + override.lstrip("+")
    known = choices(group)
    if not known or parsed.is_delete():
        return override
    if choice not in known:
        misnamed = (user_config_dir() / group / f"{choice}.yml").exists()
        remedy = f"Rename {choice}.yml to {choice}.yaml." if misnamed else suggest(str(choice), known)
        raise OQCError(f"Unknown choice {group}={choice}. {remedy}")
    return override.lstrip("+") if group in (*RUN_GROUPS, "experiment", CONFIG_NAME) else override


def expand(overrides: Sequence[str]) -> list[list[str]]:
    """Every combination of the swept values, as in Hydra's multirun."""
    alternatives = [_alternatives(override) for override in overrides]
    check_run_count(prod(map(len, alternatives)))
    return [list(combination) for combination in product(*alternatives)]


class _Seeded(Section):
    seed: Seed


def seeds_of(overrides: Sequence[str]) -> list[int]:
    """The seeds that overrides such as `seed=0,1` list, each once. Empty without overrides."""
    seeds = []
    for *_, last in expand(overrides) if overrides else []:
        text = last.partition("=")[2]
        value = text if text.isdigit() else parse(last).value()  # the parser is too slow for a long range
        seeds.append(validated(_Seeded, {"seed": value}).seed)
    return list(dict.fromkeys(seeds))


def _alternatives(override: str) -> list[str]:
    parsed = parse(override)
    if not parsed.is_sweep_override():
        return [override]
    if not parsed.is_discrete_sweep():
        raise OQCError(f"{override} is not a list of values. Write them out, or use range().")
    if isinstance(sweep := parsed.value(), RangeSweep):
        if not sweep.step:
            raise OQCError(f"{override} never ends. Give a step other than 0.")
        check_run_count(sum(1 for _ in islice(sweep.range(), MAX_RUNS + 1)))
    key = parsed.get_key_element()
    if parsed.value_type is not None and parsed.value_type.name == "GLOB_CHOICE_SWEEP":
        values = parsed.value().filter(choices(parsed.key_or_group))  # type: ignore[union-attr]
    else:
        values = list(parsed.sweep_string_iterator())
    if not values:
        raise OQCError(f"{override} gives no values.")
    return [f"{key}={value}" for value in values]
