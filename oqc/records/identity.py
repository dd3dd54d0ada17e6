"""The settings that identify a run, and the folder name that follows from them."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oqc.config.ffn import TARGET
from oqc.config.optimizer import OWN_TARGETS
from oqc.config.settings import Settings

# These are recorded, but change the result only by rounding. An entry covers the keys below it.
UNHASHED = (
    "data_dir",
    "output_dir",
    "dataset.path",  # dataset.fingerprint says what is there
    "adapter.backbone_path",  # adapter.backbone_digest says what is there
    "device",
    "precision",
    "compile",
    "cuda_graphs",
    "micro_batch",
    "checkpoint_minutes",
    "evaluate_every",
    "analyze",
    "rerun",
    "logger",
    "ffn.factored",
    "ffn.label",
    # Labels of presets whose values are hashed themselves.
    "augment.name",
)


def _released_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keys added after a release, with the value that gives the released behaviour.

    That value is left out of the hash, so finished runs keep their folders. Never change an entry. Null needs none.
    """
    own_layer = {"ffn.init": "fan_in"} if values.get("ffn._target_") == TARGET else {}
    return own_layer | {
        "dataset.group_column": "none",
        "ffn.gccm_order": "by_chunk",
        "optimizer._target_": OWN_TARGETS.get(values["optimizer.name"]),
    }


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_hashed(key: str) -> bool:
    """Whether a key enters the hash. The seed does not, so the seeds of one configuration share a hash."""
    return not any(key == name or key.startswith(f"{name}.") for name in (*UNHASHED, "seed"))


def identity(settings: Settings) -> dict[str, Any]:
    """The resolved values that affect the result, apart from the seed."""
    values = flatten(settings.model_dump(mode="json"))
    released = _released_values(values)
    return {
        key: value
        for key, value in sorted(values.items())
        if is_hashed(key) and value is not None and value != released.get(key)
    }


def config_hash(settings: Settings) -> str:
    return hashlib.sha256(json.dumps(identity(settings)).encode()).hexdigest()[:10]


def run_name(settings: Settings) -> str:
    """For example `cifar100-oqc_lr-3fa94c01d2-s0`."""
    labels = [re.sub(r"[^A-Za-z0-9_]+", "_", label)[:40] for label in (settings.dataset.name, settings.variant)]
    return "-".join([*labels, config_hash(settings), f"s{settings.seed}"])


def run_path(settings: Settings) -> Path:
    return settings.output_dir / run_name(settings)


def runs_with_hash(output_dir: Path, hash: str) -> list[Path]:
    return sorted(output_dir.glob(f"*-{hash}-s*"))
