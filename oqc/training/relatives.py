"""Noticing that a layer was edited between the runs of two of its configurations.

Their own probes have no key in common. So a run that ends also probes the layer as each finished run beside it had
configured it. Where that gives other numbers than the other run recorded, it keeps them, and reports see the conflict.
"""

from contextlib import suppress

from oqc.config.compose import stored_settings
from oqc.config.settings import Settings
from oqc.records.code import Probes, changed_parts
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash
from oqc.tasks import task_for

_probed: dict[str, Probes] = {}  # a process imports each layer once, so it need not probe one twice


def edited_relatives(settings: Settings) -> Probes:
    """Empty unless the layer has been edited."""
    found: Probes = {}
    one_seed_each = {
        file.parent.name.rpartition("-")[0]: file.parent for file in settings.output_dir.glob("*/result.json")
    }
    for folder in map(RunFolder, one_seed_each.values()):
        with suppress(Exception):  # the record may be damaged, or the layer may no longer take its keys
            result = folder.read_result()
            is_relative = settings.ffn and result.identity.get("ffn._target_") == settings.ffn.target
            if is_relative and result.probes and result.hidden and result.hash != config_hash(settings):
                layer = task_for(stored_settings(folder.read_config())).layer(result.hidden, result.data)
                if (key := repr((layer.conditions, result.hidden))) not in _probed:
                    _probed[key] = layer.outputs() | layer.learning()
                found |= _probed[key] if changed_parts(result.probes, _probed[key]) else {}
    return found
