"""What the arguments of `oqc compare` ask for: the user's layers, their baselines, and the sizes."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oqc.config.checking import validated
from oqc.config.overrides import check, expand, key_of, parse
from oqc.errors import OQCError
from oqc.records.search import Search, as_point
from oqc.report.formats import file_name
from oqc.sweep.launcher import is_hydras

# Keys of `ffn` that would make the comparison unfair if they held for one layer alone.
_FOR_ALL_LAYERS = ("ffn.match=macs", "ffn.init=stock", "ffn.gccm_order=by_chunk")
_COMMAS_OUTSIDE_BRACKETS = re.compile(r",(?![^\[\]{}]*[\]}])")

Layers = dict[str, list[str]]  # the overrides of each, by its name


@dataclass(frozen=True)
class Request:
    name: str
    layers: Layers  # the user's; several in an ablation
    unvaried: list[str]  # the overrides that those have in common
    search: Search | None  # for the user's layers alone
    baselines: Layers
    protocol: list[str]  # overrides for all layers
    sizes: list[list[str]]  # further overrides for all layers, one list for each size
    seeds: list[str]
    launcher: list[str]
    words: list[str]  # the arguments that name the layers, to repeat the command


def read_request(overrides: Sequence[str], against: Sequence[str], tune: Sequence[str] = ()) -> Request:
    """Overrides of `ffn` make the user's layers. All others change the protocol, for the baselines too."""
    parts = defaultdict(list)
    for override in overrides:
        parts[_role(override)].append(override)
    if parts["experiment"]:
        raise OQCError(
            "A comparison runs under the leaderboard's study. Change that with overrides, such as epochs=30."
        )
    if "holdout" in map(key_of, parts["protocol"]):
        raise OQCError("A comparison makes its own validation split. Set its share with +study.search.holdout=0.2.")
    if "ffn" not in map(key_of, own := parts["ffn"]):
        raise OQCError("Name the layer to compare, as in `oqc compare ffn=mine`. docs/compare.md shows how.")
    layers = {_name(words): words for words in expand(own)}
    for words in layers.values():
        list(map(check, words))
    baselines = {_name(words): words for words in _baselines(against)}
    tuned = [f"tuned {each.lstrip('+').removeprefix('ffn.')}" for each in tune]
    return Request(
        name=f"compare-{file_name(' '.join([_name(own), *tuned]))}",
        layers=layers,
        unvaried=[each for each in own if not parse(each).is_sweep_override()],
        search=_search(tune) if tune else None,
        baselines={name: words for name, words in baselines.items() if name not in layers},
        protocol=parts["protocol"],
        sizes=list({tuple(size): size for size in expand(parts["size"])}.values()),
        seeds=parts["seed"],
        launcher=parts["launcher"],
        words=[*own, *parts["seed"], *(f"--tune={each}" for each in tune), *(f"--against={each}" for each in against)],
    )


def _role(override: str) -> str:
    group = key_of(override).partition(".")[0]
    if is_hydras(override):
        return "launcher"
    if group in ("ffn", "seed", "experiment") and override.lstrip("+") not in _FOR_ALL_LAYERS:
        return group
    if not parse(override).is_sweep_override():
        return "protocol"
    if group != "model":
        raise OQCError(f"{override} lists several values. One comparison can vary only ffn, model and their keys.")
    return "size"


def _name(overrides: Sequence[str]) -> str:
    *_, choice = (each.partition("=")[2] for each in overrides if key_of(each) == "ffn")
    return " ".join([choice, *(each for each in overrides if key_of(each) not in ("ffn", "ffn.label"))])


def _baselines(against: Sequence[str]) -> list[list[str]]:
    """Commas separate the baselines. Each is a layer's name, perhaps followed by overrides."""
    found = []
    for text in (text for each in against for text in _COMMAS_OUTSIDE_BRACKETS.split(each) if text.strip()):
        try:
            layer, *overrides = shlex.split(text, posix=False)
            found.append([check(f"ffn={layer.removeprefix('ffn=')}"), *overrides])
        except (OQCError, ValueError) as error:
            example = "--against 'mlp,oqc_lr ffn.rank=8,oqc_lr ffn.rank=16'"
            raise OQCError(f"{error} Each baseline starts with its layer, as in {example}.") from error
    return found


def _search(tune: Sequence[str]) -> Search:
    grid = {}
    for override in tune:
        if not key_of(override).startswith(("ffn.", "optimizer.")) or len(values := expand([override])) < 2:
            raise OQCError(
                f"--tune takes a key of ffn or optimizer and its values, as in ffn.order=2,3,4, not {override}."
            )
        key = override.partition("=")[0]
        grid[key] = [as_point(value)[key] for (value,) in values]
    # A layer may not work beyond the values that its author has listed.
    return validated(Search, {"grid": grid, "not_extended": [key for key in grid if key != "optimizer.lr"]}, "--tune ")
