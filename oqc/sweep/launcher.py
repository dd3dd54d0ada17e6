"""`hydra/launcher=` and `hydra.launcher.*`, checked. Hydra's plugins define the keys, and we act on them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from oqc.config.checking import unknown_key
from oqc.config.hydra_keys import instead_of
from oqc.config.loader import compose_with_hydra
from oqc.config.overrides import choices, key_of, parse
from oqc.errors import OQCError, suggest

Kind = Literal["basic", "joblib", "submitit_local", "submitit_slurm"]

# The plugin's own default is never to requeue, as it cannot know that a job resumes.
MAX_REQUEUES = 100

_GROUP = "hydra/launcher"
_KINDS: dict[str, Kind] = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}


@dataclass(frozen=True)
class Launcher:
    kind: Kind
    options: dict[str, Any]

    def log_folder(self, output_dir: Path) -> Path:
        """submitit's files go beside the runs, unless the user has chosen a place."""
        return Path(self.options["submitit_folder"].replace("OUTPUT_DIR", str(output_dir)))


def is_hydras(override: str) -> bool:
    return re.match(r"hydra($|[./])", key_of(override)) is not None


def read_launcher(overrides: Sequence[str], studies: Sequence[str], *, multirun: bool) -> Launcher | None:
    """The launcher that the overrides or the studies' files choose, if they choose one."""
    for override in overrides:
        key, parsed = key_of(override), parse(override)
        if key != _GROUP and not key.startswith("hydra.launcher."):
            raise OQCError(f"{key} has no effect here. {instead_of(key)}")
        if parsed.is_sweep_override():
            raise OQCError(f"{override} lists several values, and a sweep has one launcher. Give one.")
        if key == _GROUP and parsed.value() not in (known := [*_KINDS.values(), *choices(_GROUP)]):
            raise OQCError(f"Unknown choice {override}. {suggest(str(parsed.value()), known)}")
    if not overrides and not studies:
        return None
    chosen = [[f"experiment={name}"] for name in dict.fromkeys(studies)] or [[]]
    launcher, *others = (_compose([*study, *overrides]) for study in chosen)
    if any(other != launcher for other in others):
        raise OQCError("These studies choose different launchers. Run them one at a time.")
    if launcher.kind != "basic" and not multirun:
        raise OQCError("A launcher needs -m. Without it, the run would train on this machine.")
    return launcher if overrides or launcher.kind != "basic" else None


def _compose(overrides: list[str]) -> Launcher:
    try:
        hydra = compose_with_hydra([*overrides, "hydra.sweep.dir=OUTPUT_DIR"]).hydra
        config = OmegaConf.create({"hydra": hydra, "output_dir": "OUTPUT_DIR"}).hydra.launcher
        options = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except InterpolationKeyError as error:
        raise OQCError(f"{error.full_key} holds for all runs, so it cannot refer to the values of one.") from error
    except (HydraException, OmegaConfBaseException) as error:
        if refused := re.match(r"Could not override '(hydra\.launcher\..+?)'", str(error)):
            plain = _compose([override for override in overrides if not key_of(override).startswith("hydra.")])
            if plain.kind == "basic":
                raise OQCError(f"{refused[1]} needs a launcher. Add {_GROUP}=joblib or submitit_slurm.") from error
            raise unknown_key(refused[1], [f"hydra.launcher.{key}" for key in plain.options]) from error
        causes = (str(cause).partition("\n")[0] for cause in (error, error.__cause__) if cause)
        raise OQCError(f"Cannot set up the launcher: {': '.join(causes)}") from error
    if any("OUTPUT_DIR" in str(value) for key, value in options.items() if key != "submitit_folder"):
        raise OQCError("Among the launcher's keys, only submitit_folder can refer to the output folder.")
    target = options.pop("_target_")
    if (kind := _KINDS.get(target.rpartition(".")[2])) is None:
        raise OQCError(f"{target} is not supported. Choose {_GROUP}= from: {', '.join(_KINDS.values())}.")
    return Launcher(kind, options)
