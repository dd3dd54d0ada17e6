"""Reads config files for Hydra, however an editor saved them, and refuses whatever Hydra would silently ignore."""

import re
from copy import deepcopy
from functools import lru_cache
from io import StringIO
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, ListConfig, OmegaConf

from oqc.config.hydra_keys import refuse_ignored_keys
from oqc.config.limits import check_yaml
from oqc.config.paths import user_config_dir
from oqc.errors import OQCError
from oqc.files import bundled

_BEFORE_CONTENT = re.compile(r"\s*(#|%|$)|---\s*(#|$)")


class ConfigFiles(FileConfigSource):
    """Hydra's own reader takes only UTF-8, and misses a `# @package` line that is not the first."""

    @staticmethod
    def scheme() -> str:
        return "oqc"

    def load_config(self, config_path: str) -> ConfigResult:
        name = self._normalize_file_name(config_path)
        # A program that imports oqc may be a Hydra app with a config.yaml of its own. The commands check that name.
        if name != "config.yaml":
            refuse_collision(name)
        file, group = Path(self.path, name), name.rpartition("/")[0]
        config, package = _load(file, group)
        refuse_ignored_keys(config, package, group, file)
        return ConfigResult(self.provider, self.full_path(), deepcopy(config), {"package": package})


def users_files(name: str) -> list[Path]:
    """The files by which the user may mean the config `name`, such as `ffn/swiglu.yaml`."""
    folder = user_config_dir()
    places = [folder / name, folder / "model" / name] if name.startswith("ffn/") else [folder / name]
    return [file for place in places for file in (place, place.with_suffix(".yml")) if file.is_file()]


def refuse_collision(name: str) -> None:
    """Hydra would take the bundled file and ignore the user's. That is harmless only if both say the same."""
    ours, group = bundled("configs") / name, name.rpartition("/")[0]
    for theirs in users_files(name) if ours.is_file() else []:
        if _load(theirs, group) != _load(ours, group):
            raise OQCError(
                f"{theirs} has the name of a bundled config, which would be used in its place. Rename it. "
                "If it is not meant for oqc, name another folder with --config-dir or $OQC_CONFIG_DIR."
            )


def _load(file: Path, group: str) -> tuple[DictConfig, str | None]:
    """The file's content, and the package at which Hydra places it."""
    text = _read_text(file)
    head = "\n".join(takewhile(_BEFORE_CONTENT.match, text.splitlines()))
    header = re.search(r"^(?:---)?\s*#\s*@package +(\S+)", head, re.MULTILINE)
    # An experiment always belongs at the top level, so it needs no header.
    return _parse(text, file), header[1] if header else "_global_" if group == "experiment" else None


def _read_text(file: Path) -> str:
    """UTF-8 or, behind a byte-order mark, UTF-16, as YAML defines. Other encodings cannot be told apart."""
    try:
        content = file.read_bytes()
        return content.decode(yaml.reader.Reader(content).encoding).removeprefix("\ufeff")
    except OSError as error:
        raise OQCError(f"Cannot read {file}: {error.strerror}.") from error
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise OQCError(f"{file} is not UTF-8 text, from line {line} on. Save it as UTF-8.") from error


@lru_cache(maxsize=256)
def _parse(text: str, file: Path) -> DictConfig:
    try:
        check_yaml(text, str(file))
        config = OmegaConf.load(StringIO(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OQCError(f"{file}{line}, is not valid YAML: {error.problem}.") from error
    except OSError:  # what OmegaConf raises for a lone number
        config = None
    if not isinstance(config, DictConfig):
        raise OQCError(f"{file} must hold keys and values, such as `epochs: 10`.")
    if config.get("hydra", ...) is None:  # all its keys are commented out
        del config["hydra"]
    if isinstance(defaults := config.get("defaults"), ListConfig):
        _rename_model_ffn(defaults, file)
    return config


def _rename_model_ffn(defaults: ListConfig, file: Path) -> None:
    """The group `model/ffn` is another name for `ffn`."""
    entries = cast(list[Any], OmegaConf.to_container(defaults))
    choices = [
        (place, choice)
        for place, entry in enumerate(entries)
        for key, choice in (entry.items() if isinstance(entry, dict) else [])
        if re.fullmatch(r"override +/?(model/)?ffn", str(key))
    ]
    if len(choices) > 1:
        raise OQCError(f"{file} chooses the layer twice. Keep one entry for ffn or model/ffn.")
    for place, choice in choices:
        defaults[place] = {"override /ffn": choice}
