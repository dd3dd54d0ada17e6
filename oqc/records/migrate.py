"""What earlier releases stored, as today's code reads it. The files themselves stay as they are.

Format 1 has no probes, and its plans do not describe their search.
Up to format 2, GCCM's outputs were ordered by chunk, all datasets were mirrored, and splits knew no groups. A search
picked the highest accuracy, in trials of any length.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from oqc.config.dataset import is_text
from oqc.config.ffn import TARGET
from oqc.records.search import as_point

BY_CHUNK = "ffn.gccm_order=by_chunk"
OLD_ORDER = "old GCCM order"  # marks such runs wherever they are shown

Content = dict[str, Any]


def is_by_chunk(identity: Mapping[str, Any]) -> bool:
    """Whether the run has AFBO in the old order. Its identity leaves that value out, so that it keeps its name."""
    has_afbo = identity.get("ffn._target_") == TARGET and identity.get("ffn.host") == "afbo"
    return has_afbo and identity.get("ffn.gccm_order", "by_chunk") == "by_chunk"


def with_gccm_order(identity: Mapping[str, Any]) -> Content:
    """Add the old GCCM order to an identity that leaves it out, so that reports can show it."""
    return dict(identity) | ({"ffn.gccm_order": "by_chunk"} if is_by_chunk(identity) else {})


def config(content: Content) -> Content:
    """Fill in the keys that an older config lacks. Configs have no format version."""
    if isinstance(dataset := content.get("dataset"), dict) and is_text(dataset):  # no older format has text
        return content
    earlier = {"ffn": {"gccm_order": "by_chunk"}, "dataset": {"group_column": "none"}}
    present = (section for section in earlier if isinstance(content.get(section), dict))
    return content | {section: earlier[section] | content[section] for section in present}


def weight_facts(content: Content, names: Iterable[str]) -> Content:
    """Format 1 knew one scale for 16-bit images, and did not keep the order of its tensors."""
    return {"white_level": 65535, "order": list(names)} | content


def result(content: Content, last_epoch: Callable[[], Mapping[str, Any]]) -> Content:
    content = {"mixes_tokens": mixes_tokens(content.get("identity", {}))} | content
    if content["format_version"] < 3 and content.get("status") == "finished":
        return {"loss": last_epoch().get("loss")} | content
    return content


def mixes_tokens(identity: Mapping[str, Any]) -> bool | None:
    """For a record that does not say. Only the bundled layers can be told by their settings."""
    if identity.get("ffn._target_") not in (TARGET, "oqc.MixtureOfExperts"):
        return None
    return bool(identity.get("ffn.spatial")) and identity.get("ffn.kernel_size") != 1


def study(content: Content) -> Content:
    if content["format_version"] >= 3:
        return content
    rows = [
        row | {"picked_by": "top1"} if row.get("setting") and not row.get("trial_of") else row
        for row in content["rows"]
    ]
    content = content | {"rows": rows}
    if content["format_version"] < 2:
        content = _study_of_format_1(content)
    if search := content.get("search"):
        content = content | {"search": search | {"least_steps": 0}}
    # The plan's command must still complete the study, so the old defaults become overrides.
    identities, overrides = [row.get("identity", {}) for row in rows], content.get("overrides", [])
    if any(map(is_by_chunk, identities)):
        overrides, content = [*overrides, BY_CHUNK], content | {"paper_protocol": False}
    all_mirrored = all(each.get("augment.flip") for each in identities)
    default_changed = any(each.get("dataset.kind") in ("digits", "folder") for each in identities)
    if all_mirrored and default_changed and "augment.flip=true" not in overrides:
        overrides = [*overrides, "augment.flip=true"]
    return content | {"overrides": overrides}


def _study_of_format_1(content: Content) -> Content:
    """In format 1, a search never left its grid, and a plan did not say which seeds had been added."""
    tested = [row["seeds"] for row in content["rows"] if not row.get("trial_of")]
    facts: Content = {"added_seeds": sorted(set.intersection(*map(set, tested))) if tested else []}
    if points := [as_point(row["setting"]) for row in content["rows"] if row.get("trial_of")]:
        grid = {key: list(dict.fromkeys(point[key] for point in points)) for key in points[0]}
        facts["search"] = {"grid": grid, "extend": 0}
    return content | facts
