"""The `hydra.*` keys of config files. Hydra only composes here, so each is either acted on by us or refused."""

import re
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from oqc.config.checking import dotted_keys
from oqc.config.overrides import RUN_GROUPS
from oqc.errors import OQCError

# These keys describe a whole sweep.
_ACTED_ON = re.compile(r"hydra\.(launcher|sweeper\.params|mode)(\.|$)|hydra/launcher$")
_ALREADY_TRUE = {"hydra.job.chdir": False, "hydra.output_subdir": None, "hydra/sweeper": "basic"}
_INSTEAD = {
    r"hydra\.(run|sweep|output_subdir)\b": "Runs go to output_dir=DIR, each in a folder named by its config.",
    r"hydra\.job\.chdir": "The working folder never changes.",
    r"hydra\.mode": "Pass -m for a sweep.",
    r"hydra[./]sweeper": "A sweep is a grid (-m, or hydra.sweeper.params in a file) or a study.",
    r"hydra\.searchpath": "Pass --config-dir DIR for your own configs.",
    r"hydra": "Of Hydra's own settings the launcher applies, and in a file hydra.sweeper.params and hydra.mode.",
}


def instead_of(key: str) -> str:
    return next(text for pattern, text in _INSTEAD.items() if re.match(pattern, key))


def refuse_ignored_keys(config: DictConfig, package: str | None, group: str, file: Path) -> None:
    """`config` is one file of `group`, whose header puts it at `package`."""
    for key, value in _hydra_keys(config, package).items():
        if key in _ALREADY_TRUE and value == _ALREADY_TRUE[key]:
            continue
        if not _ACTED_ON.match(key):
            raise OQCError(f"{file} sets {key}, which has no effect here. {instead_of(key)}")
        if group in RUN_GROUPS:
            raise OQCError(f"{file} sets {key}, which holds for a whole sweep. Move it to an experiment file.")


def _hydra_keys(config: DictConfig, package: str | None) -> dict[str, Any]:
    """Collect a file's values under `hydra`, and its choices of Hydra's groups."""
    values = cast(dict[str, Any], OmegaConf.to_container(config))
    defaults, found = values.pop("defaults", None), {}
    for entry in defaults if isinstance(defaults, list) else []:
        for name, choice in entry.items() if isinstance(entry, dict) else []:
            found[str(name).rpartition(" ")[2].lstrip("/")] = choice
    place = (package or "").removeprefix("_global_").strip(".")
    found |= dotted_keys(values, place and f"{place}.")
    return {key: value for key, value in found.items() if re.match(r"hydra\b", key) and not isinstance(value, dict)}
