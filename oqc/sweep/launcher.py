"""`hydra/launcher=` and `hydra.launcher.*`: checking them, and handing tasks to Hydra's launcher plugin."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from oqc.config.checking import unknown_key
from oqc.config.compose import config_loader
from oqc.config.overrides import key_of, parse
from oqc.errors import OQCError, suggest

T = TypeVar("T")

_GROUP = "hydra/launcher"
# With these, Hydra makes no folder, writes no file, and leaves the working folder and the log alone.
_UNOBTRUSIVE = [
    "hydra.sweep.dir=.",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra.job.chdir=false",
    "hydra.job.name=oqc",
    "hydra/hydra_logging=none",
    "hydra/job_logging=none",
]
_INSTEAD = {
    r"hydra\.(run|sweep|output_subdir)\b": "Runs go to output_dir=DIR, each in a folder named by its config.",
    r"hydra\.job\.chdir": "The working folder never changes.",
    r"hydra\.mode": "Pass -m for a sweep.",
    r"hydra[./]sweeper": "A sweep is a grid (-m) or a study (experiment=NAME).",
    r"hydra\.searchpath": "Pass --config-dir DIR for your own configs.",
    r"hydra": f"Of Hydra's own settings, only {_GROUP}= and hydra.launcher.* apply.",
}


@dataclass(frozen=True)
class Launcher:
    config: DictConfig

    @property
    def kind(self) -> str:
        """The plugin's class: JoblibLauncher, LocalLauncher, SlurmLauncher or another that is installed."""
        return str(self.config.hydra.launcher._target_).rpartition(".")[2]

    @property
    def options(self) -> dict[str, Any]:
        """As written: interpolations are not resolved."""
        return cast(dict[str, Any], OmegaConf.to_container(self.config.hydra.launcher))

    def launch(self, task: Callable[[int], T], count: int, options: dict[str, Any]) -> list[T | Exception]:
        """Call `task(0)` to `task(count - 1)` wherever the plugin runs things, and wait for them."""
        config = deepcopy(self.config)
        config.hydra.launcher.merge_with(options)
        config.hydra.overrides.hydra = _UNOBTRUSIVE  # all that a task's process composes again
        plugin = Plugins.instance().instantiate_launcher(
            HydraContext(config_loader(), Callbacks()), partial(_call, task), config
        )
        # The public `return_value` raises a task's exception, and would hide the other tasks' outcomes.
        return [ended._return_value for ended in plugin.launch([[f"+task={n}"] for n in range(count)], 0)]


def _call(task: Callable[[int], T], config: DictConfig) -> T:
    return task(config.task)


def is_hydras(override: str) -> bool:
    return re.match(r"hydra($|[./])", key_of(override)) is not None


def read_launcher(overrides: Sequence[str], studies: Sequence[str], *, multirun: bool) -> Launcher | None:
    """The launcher that the overrides or the studies' files choose. None for Hydra's basic one."""
    for override in overrides:
        key, parsed = key_of(override), parse(override)
        if key != _GROUP and not key.startswith("hydra.launcher."):
            remedy = next(text for pattern, text in _INSTEAD.items() if re.match(pattern, key))
            raise OQCError(f"{key} has no effect here. {remedy}")
        if parsed.is_sweep_override():
            raise OQCError(f"{override} lists several values, and a sweep has one launcher. Give one.")
        if key == _GROUP and parsed.value() not in (known := config_loader().get_group_options(_GROUP)):
            raise OQCError(f"Unknown choice {override}. {suggest(str(parsed.value()), known)}")
    if not overrides and not studies:
        return None
    chosen = [[f"experiment={name}"] for name in dict.fromkeys(studies)] or [[]]
    launcher, *others = (_compose([*study, *overrides]) for study in chosen)
    if any(other.options != launcher.options for other in others):
        raise OQCError("These studies choose different launchers. Run them one at a time.")
    if launcher.kind == "BasicLauncher":
        return None
    if not multirun:
        raise OQCError("A launcher needs -m. Without it, the run would train on this machine.")
    return launcher


def _compose(overrides: list[str]) -> Launcher:
    try:
        return Launcher(config_loader().load_configuration("config", [*overrides, *_UNOBTRUSIVE], RunMode.RUN, False))
    except (HydraException, OmegaConfBaseException) as error:
        if refused := re.match(r"Could not override '(hydra\.launcher\..+?)'", str(error)):
            plain = _compose([override for override in overrides if not key_of(override).startswith("hydra.")])
            if plain.kind == "BasicLauncher":
                raise OQCError(f"{refused[1]} needs a launcher. Add {_GROUP}=joblib or submitit_slurm.") from error
            raise unknown_key(refused[1], [f"hydra.launcher.{key}" for key in plain.options]) from error
        causes = (str(cause).partition("\n")[0] for cause in (error, error.__cause__) if cause)
        raise OQCError(f"Cannot set up the launcher: {': '.join(causes)}") from error
