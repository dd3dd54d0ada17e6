"""Config files as Hydra gets them from us: however an editor saved them, and with no key that would be ignored."""

import re
from io import StringIO
from itertools import takewhile
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from oqc.config.hydra_keys import refuse_idle_keys
from oqc.config.paths import user_config_dir
from oqc.errors import OQCError

_BEFORE_CONTENT = re.compile(r"\s*(#|%|$)|---\s*(#|$)")
# Bundled files win over a user's of the same name. These names are likely ones for a layer of the user's own.
_RIVALS = re.compile(r"ffn/(geglu|bilinear|relu2|starrelu|grn|mixffn|convglu|moe)\.yaml")


class ConfigFiles(FileConfigSource):
    """Hydra's own reader takes only UTF-8, and misses a `# @package` line that anything stands before."""

    @staticmethod
    def scheme() -> str:
        return "oqc"

    def load_config(self, config_path: str) -> ConfigResult:
        name = self._normalize_file_name(config_path)
        file, group = Path(self.path, name), name.rpartition("/")[0]
        text = _read_text(file)
        if _RIVALS.fullmatch(name) and (theirs := user_config_dir() / name).exists() and _read_text(theirs) != text:
            raise OQCError(f"{theirs} has the name of a bundled layer, which would train in its place. Rename it.")
        config = _parse(text, file)
        head = "\n".join(takewhile(_BEFORE_CONTENT.match, text.splitlines()))
        header = re.search(r"^(?:---)?\s*#\s*@package +(\S+)", head, re.MULTILINE)
        # An experiment has no other place than the top, so it needs no header.
        package = header[1] if header else "_global_" if group == "experiment" else None
        refuse_idle_keys(config, package, group, file)
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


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


def _parse(text: str, file: Path) -> DictConfig:
    try:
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
    return config
