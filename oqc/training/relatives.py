"""Noticing that a layer was edited between the runs of two of its configurations.

The probes of two configurations have no key in common, so they cannot be compared directly. When a run ends, it
therefore also probes the layer as each finished run in its `output_dir` had configured it. If today's numbers differ
from the recorded ones, the run stores them, and reports then refuse to compare the two.
"""

from contextlib import suppress
from pkgutil import resolve_name

from oqc.config.compose import stored_settings
from oqc.config.settings import Settings
from oqc.records.code import Probes, changed_parts
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash
from oqc.tasks import task_for

# By the layer's class and configuration. A class that is imported anew after an edit is another object.
_probed: dict[tuple[object, str], Probes] = {}


def edited_relatives(settings: Settings) -> Probes:
    """Probe the layer's other configurations in `output_dir`, and return the probes that have changed."""
    if not settings.ffn:
        return {}
    target, own_hash, found = settings.ffn.target, config_hash(settings), Probes()
    results = settings.output_dir.glob("*/result.json")
    one_seed_each = {file.parent.name.rpartition("-")[0]: RunFolder(file.parent) for file in results}
    for folder in one_seed_each.values():
        with suppress(Exception):  # the record may be damaged, or the layer may no longer take its keys
            result = folder.read_result()
            if result.identity.get("ffn._target_") == target and result.hash != own_hash and result.probes:
                layer = task_for(stored_settings(folder.read_config())).layer(result.hidden or 0, result.data)
                if (key := (resolve_name(target), repr([layer.conditions, result.hidden]))) not in _probed:
                    _probed[key] = layer.outputs() | layer.learning()
                found |= _probed[key] if changed_parts(result.probes, _probed[key]) else {}
    return found
