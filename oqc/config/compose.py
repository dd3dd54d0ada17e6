"""Overrides -> Hydra's composition -> checked settings."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_dir, version
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from oqc.config import overrides as grammar
from oqc.config.adapter import effective_adapter
from oqc.config.checking import dotted_keys, unknown_key, validated
from oqc.config.ffn import TARGET, OwnFFN
from oqc.config.optimizer import effective_optimizer
from oqc.config.paths import config_dirs, default_data_dir
from oqc.config.settings import DatasetSettings, ModelSettings, Settings
from oqc.errors import OQCError


@contextmanager
def _our_hydra() -> Iterator[None]:
    """Hydra has one global instance, and a user's own Hydra app may be holding it."""
    holder = GlobalHydra.instance()
    theirs, base = holder.hydra, version.getbase()
    holder.clear()
    try:
        initialize_config_dir(str(config_dirs()[0]), job_name="oqc", version_base="1.3")
        yield
    finally:
        holder.hydra = theirs
        version.VersionBase.instance().version_base = base


def compose_with_hydra(overrides: Sequence[str]) -> DictConfig:
    """The config as Hydra composes it, with its own settings under `hydra`."""
    theirs = json.dumps([f"file://{folder}" for folder in config_dirs()[1:]], ensure_ascii=False)
    with _our_hydra():
        return compose("config", [*overrides, f"hydra.searchpath={theirs}"], return_hydra_config=True)


def compose_values(overrides: Sequence[str]) -> dict[str, Any]:
    """The composed config as plain values, not yet checked."""
    try:
        return _compose([grammar.check(override) for override in overrides])
    except MissingMandatoryValue as error:
        raise OQCError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if refused := re.match(r"Could not override '(.+?)'", str(error)):
            groups = [override.lstrip("+") for override in overrides if grammar.choices(grammar.key_of(override))]
            values = _compose(groups, resolve=False)
            if refused[1].startswith("adapter.") and "adapter" not in values:
                raise OQCError(f"{refused[1]} needs an adapter. Add one, such as adapter=pfeiffer.") from error
            if "adapter" in values:  # which takes their place
                values = {key: value for key, value in values.items() if key not in ("model", "ffn")}
            known = dict.fromkeys([*dotted_keys(values), "adapter", "experiment"])
            raise unknown_key(refused[1], known) from error
        raise OQCError(f"Cannot compose the config: {' '.join(str(error).splitlines()[:3])}") from error


def _compose(overrides: list[str], resolve: bool = True) -> dict[str, Any]:
    config = compose_with_hydra(overrides)
    chosen = config.hydra.runtime.choices
    if chosen["model/ffn"] not in ("oqc_lr", chosen.get("ffn")) and "ffn" not in map(grammar.key_of, overrides):
        raise OQCError(f"The files choose model/ffn: {chosen['model/ffn']} and ffn: {chosen['ffn']}. Use one name.")
    with open_dict(config):
        del config["hydra"]
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve))


def compose_settings(overrides: Sequence[str] = ()) -> Settings:
    values = compose_values(overrides)
    values.pop("study", None)
    values["data_dir"] = values.get("data_dir") or default_data_dir()
    values["optimizer"] = effective_optimizer(values.get("optimizer", {}))
    dataset = values["dataset"] = _dataset(values.get("dataset", {}))
    if values.get("adapter") is not None:
        for key in map(grammar.key_of, overrides):
            if key.partition(".")[0] in ("model", "ffn"):
                raise OQCError(f"{key} has no effect with an adapter, whose model is adapter.backbone. Leave it out.")
        adapter = effective_adapter(values["adapter"])
        return validated(Settings, values | {"model": None, "ffn": None, "adapter": adapter})
    model = dict(values.get("model", {}))
    if model.get("patch_size") is None:
        model["patch_size"] = max(2, dataset["image_size"] // 8)
    width = validated(ModelSettings, model, "model.").width
    values["model"] = model
    if values.get("ffn", {}).get("_target_") == TARGET:
        values["ffn"] = validated(OwnFFN, values["ffn"], "ffn.").effective(width)
    return validated(Settings, values)


def _dataset(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("name") is None and values.get("path") is not None:
        values = values | {"path": str(values["path"]), "name": Path(str(values["path"])).resolve().name}
    return validated(DatasetSettings, values, "dataset.").model_dump()


def compose_dataset(name: str, overrides: Sequence[str] = ()) -> tuple[DatasetSettings, Path]:
    """A dataset's settings and the resolved `data_dir`."""
    # Any patch size fits the images here, as no model is built.
    settings = compose_settings([f"dataset={name}", "model.patch_size=1", *overrides])
    return settings.dataset, settings.data_dir


def stored_settings(values: dict[str, Any]) -> Settings:
    """The settings of a recorded run. A record keeps no absolute path, so `data_dir` is this machine's."""
    optimizer = effective_optimizer(values.get("optimizer", {}))
    return validated(Settings, values | {"data_dir": default_data_dir(), "optimizer": optimizer})
