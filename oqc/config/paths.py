"""Where configs, the user's own code and data are looked for."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from oqc.errors import OQCError
from oqc.files import bundled

CONFIG_DIR_VARIABLE = "OQC_CONFIG_DIR"


def user_config_dir() -> Path:
    """`$OQC_CONFIG_DIR`, which `--config-dir` sets, else `configs` in the working folder."""
    chosen = os.environ.get(CONFIG_DIR_VARIABLE)
    if chosen and not Path(chosen).is_dir():
        raise OQCError(f"The config folder {chosen} does not exist.")
    return Path(chosen or "configs").resolve()


def config_dirs() -> list[Path]:
    """The bundled folder, and then the user's if it is another one."""
    return [folder for folder in dict.fromkeys([bundled("configs").resolve(), user_config_dir()]) if folder.is_dir()]


def user_code_dirs() -> list[Path]:
    return [Path.cwd(), user_config_dir().parent, user_config_dir()]


def default_data_dir() -> Path:
    return Path(os.environ.get("OQC_DATA_DIR") or user_cache_path("oqc") / "data")
