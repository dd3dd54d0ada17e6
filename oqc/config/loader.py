"""Merges config files with Hydra: first the base config, then the experiment, and then the command line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, IConfigRepository
from hydra._internal.defaults_list import DefaultsList, create_defaults_list
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.default_element import GroupDefault, ResultDefault
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from oqc.config.overrides import CONFIG_NAME, RUN_GROUPS, chooses_files, key_of, parse
from oqc.config.paths import config_dirs
from oqc.config.source import ConfigFiles, users_files
from oqc.errors import OQCError

# Nothing here reads these groups of Hydra's, and loading them is slow.
_UNUSED_GROUPS = [f"~hydra/{group}" for group in ("help", "hydra_help", "hydra_logging", "job_logging", "env")]
_BASE, _EXPERIMENT, _COMMAND_LINE = range(3)


class _Loader(ConfigLoaderImpl):
    """Hydra by itself lets a base config win over all that it includes, and so over the experiment."""

    def __init__(self, path: ConfigSearchPath) -> None:
        super().__init__(path)
        self.names: list[str] = []  # of the configs that were merged
        self._priorities: dict[str | None, int] = {}

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        parsed, repo = super()._parse_overrides_and_create_caching_repo(config_name, overrides)
        if config_name not in (None, "config"):
            self._priorities = _priorities(create_defaults_list(repo, config_name, parsed, True, False))
            _settle_choices(repo, self._priorities)
        return parsed, repo

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: IConfigRepository) -> DictConfig:
        self.names = [f"{str(default.config_path).removesuffix('.yaml')}.yaml" for default in defaults]
        return super()._compose_config_from_defaults_list(self._in_order(defaults), repo)

    def compute_defaults_list(self, *args: Any, **kwargs: Any) -> DefaultsList:
        """What `--info` prints."""
        found = super().compute_defaults_list(*args, **kwargs)
        found.defaults = self._in_order(found.defaults)
        return found

    def _in_order(self, defaults: list[ResultDefault]) -> list[ResultDefault]:
        return sorted(defaults, key=lambda default: self._priorities.get(default.config_path, _BASE))


def _priorities(found: DefaultsList) -> dict[str | None, int]:
    """The priority of each file. A file that another includes has the priority of that one."""
    known = {f"experiment/{found.overrides.known_choices.get('experiment')}": _EXPERIMENT}
    known |= {f"{added.group}/{added.value}": _COMMAND_LINE for added in found.overrides.append_group_defaults}
    parents = {default.config_path: default.parent for default in found.defaults}

    def priority(path: str | None) -> int:
        return _BASE if path is None else known.get(path) or priority(parents.get(path))

    return {path: priority(path) for path in parents}


def _settle_choices(repo: IConfigRepository, priorities: dict[str | None, int]) -> None:
    """Where files override the same group, give all of them the choice of the file with the highest priority."""
    winners: dict[tuple[str, str | None], Any] = {}
    # Among equals the later file wins, as in Hydra.
    for path in sorted(priorities, key=priorities.__getitem__)[::-1]:
        loaded = repo.load_config(str(path))
        for entry in (loaded and loaded.defaults_list) or []:
            if isinstance(entry, GroupDefault) and entry.override:
                entry.value = winners.setdefault((str(entry.group).lstrip("/"), entry.package), entry.value)


@contextmanager
def hydra_app(overrides: Sequence[str]) -> Iterator[tuple[Hydra, str, list[str]]]:
    """Yield Hydra over the config folders, the name of the base config, and the other overrides.

    It is not Hydra's global instance, which a user's own Hydra app may be holding.
    """
    names = [each.partition("=")[2] for each in overrides if key_of(each) == CONFIG_NAME]
    ours, *theirs = config_dirs()
    base = version.getbase()
    version.setbase("1.3")
    try:
        Plugins.instance().register(ConfigFiles)
        path = create_config_search_path(f"{ConfigFiles.scheme()}://{ours}")
        for folder in theirs:
            path.append("user", f"{ConfigFiles.scheme()}://{folder}", SearchPathQuery("main"))
        rest = [each for each in overrides if key_of(each) != CONFIG_NAME]
        yield Hydra("oqc", _Loader(path)), names[-1] if names else "config", rest
    finally:
        version.VersionBase.instance().version_base = base


class _Merged(NamedTuple):
    config: DictConfig
    names: list[str]
    contents: list[bytes]  # of the files behind those names, to notice an edit


def compose_with_hydra(overrides: Sequence[str]) -> DictConfig:
    """The config with Hydra's own settings under `hydra`. It is shared, so the caller must not change it."""
    key = tuple(overrides), tuple(config_dirs())
    merged = _merge(*key)
    if merged.contents != _contents(merged.names, key[1][0]):
        _merge.cache_clear()
        merged = _merge(*key)
    return merged.config


@lru_cache(maxsize=256)
def _merge(overrides: tuple[str, ...], folders: tuple[Path, ...]) -> _Merged:
    with hydra_app(overrides) as (hydra, name, rest):
        config = hydra.compose_config(name, [*rest, *_UNUSED_GROUPS], RunMode.RUN, from_shell=False)
    names = cast(_Loader, hydra.config_loader).names
    return _Merged(config, names, _contents(names, folders[0]))


def _contents(names: Sequence[str], bundled: Path) -> list[bytes]:
    return [file.read_bytes() for name in names for file in (bundled / name, *users_files(name)) if file.is_file()]


def compose_run(overrides: Sequence[str]) -> DictConfig:
    """The config without Hydra's settings. Runs that differ only in values share one merge of their files."""
    choices = [each for each in overrides if chooses_files(each)]
    merged = compose_with_hydra(choices)
    if (name := merged.hydra.job.config_name) != "config" and "schedule" not in merged:
        raise OQCError(f"{name}.yaml is not a whole config. Start it with `defaults: [config, _self_]`.")
    for group in RUN_GROUPS:
        if group in merged and not OmegaConf.is_interpolation(merged, group) and isinstance(merged[group], str):
            choice = f"{group}: {merged[group]}"
            raise OQCError(f"A config file has `{choice}`. Write it in its `defaults` list, as `- override /{choice}`.")
    config = OmegaConf.masked_copy(merged, [str(key) for key in merged if key != "hydra"])
    OmegaConf.set_struct(config, True)
    _Loader._apply_overrides_to_config([parse(each) for each in overrides if each not in choices], config)
    return config
