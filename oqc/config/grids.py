"""A command line, joined with what its files say about the whole sweep."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from oqc.config.compose import explained
from oqc.config.loader import compose_with_hydra
from oqc.config.overrides import CONFIG_NAME, RUN_GROUPS, check, choices, expand, key_of, seeds_of
from oqc.errors import OQCError


class Grid(NamedTuple):
    points: list[list[str]]  # the overrides of each combination, without the seeds and the study
    seeds: list[int]  # those that `seed=` lists
    experiment: str | None
    study: str | None  # the experiment, if it has rows
    multirun: bool  # by -m, or by `hydra.mode`


def read_grids(overrides: Sequence[str], *, multirun: bool) -> Iterator[Grid]:
    """One grid for each experiment and base config. The command line wins over the grids in those files."""
    files = [each for each in overrides if key_of(each) not in RUN_GROUPS and choices(key_of(each))]
    rest = [each for each in overrides if each not in files]
    for chosen in expand(files):
        with explained(chosen) as checked:
            config = compose_with_hydra(checked)
        written = config.hydra.sweeper.params
        params = [f"{key}={values}" for key, values in written.items_ex(resolve=False)] if written else []
        experiment, is_study = config.hydra.runtime.choices.get("experiment"), "study" in config
        many = multirun or config.hydra.mode is RunMode.MULTIRUN
        if config.hydra.mode is RunMode.RUN and (params or is_study) and not many:
            raise OQCError("hydra.mode=RUN asks for one run, and the files list several. Leave it out, or pass -m.")
        if is_study and not experiment:
            raise OQCError("A study needs a file of its own, in configs/experiment/.")
        if config.hydra.runtime.choices["hydra/launcher"] != "basic" and not _launches_alike(config, experiment):
            raise OQCError("Choose hydra/launcher and its keys on the command line, or in an experiment file.")
        for key in {"experiment", CONFIG_NAME} & set(map(key_of, params)):
            raise OQCError(f"hydra.sweeper.params cannot choose {key}. List its values on the command line.")
        for override in [] if many else overrides:
            if not (is_study and key_of(override) in ("experiment", "seed")):
                check(override)  # refuses several values
        swept = [*chosen, *(each for each in params if key_of(each) not in map(key_of, overrides)), *rest]
        # A seed that is an interpolation has no value before its run is composed, so it stays in the points.
        seeds = [each for each in swept if key_of(each) == "seed" and (is_study or "${" not in each)]
        apart = [*seeds, *(each for each in swept if is_study and key_of(each) == "experiment")]
        points = expand([each for each in swept if each not in apart])
        yield Grid(points, seeds_of(seeds), experiment, experiment if is_study else None, many)


def _launches_alike(config: DictConfig, experiment: str | None) -> bool:
    """The launcher is read from the experiment alone."""
    if not experiment:
        return False
    alone = compose_with_hydra([f"experiment={experiment}"])
    return OmegaConf.to_container(alone.hydra.launcher) == OmegaConf.to_container(config.hydra.launcher)
