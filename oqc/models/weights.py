"""Saving a trained model, and getting it back."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from oqc.config.adapter import local_folder
from oqc.config.compose import stored_settings
from oqc.config.settings import AdapterSettings
from oqc.errors import OQCError
from oqc.models.adapted import AdaptedClassifier, Backbone
from oqc.models.adapting import adapt
from oqc.models.backbones import load_backbone
from oqc.models.classifier import Classifier
from oqc.models.matched import build_deep_vit, seeded
from oqc.models.weight_file import fill, read_weights, write_weights
from oqc.records.folder import RunFolder


def save_weights(model: Classifier, path: Path) -> None:
    """Of an adapted model, only what trained, with the identity of its backbone."""
    facts: dict[str, Any] = {"classes": list(model.classes)}
    if not isinstance(model, AdaptedClassifier):
        return write_weights(model, facts, path)
    origin = model.origin
    backbone = {"name": origin.name, "fingerprint": origin.fingerprint, "image_size": origin.image_size}
    if origin.folder is not None:
        # Seen from the run, so that the two can move together. Windows has no such path to another drive.
        with suppress(ValueError):
            backbone["folder"] = Path(os.path.relpath(origin.folder.resolve(), path.parent.resolve())).as_posix()
    return write_weights(model.saved_part(), facts | {"backbone": backbone}, path)


def load_model(run_dir: Path | str, backbone: Path | str | None = None) -> Classifier:
    """The trained model of a finished run, on the CPU and in evaluation mode.

    It takes uint8 images [batch, 3, height, width] and normalises them itself. `model.classes` names its logits.
    For an adapter run, `backbone` says where its backbone is now: a folder or a name.
    """
    run = RunFolder(Path(run_dir).expanduser())
    tensors, facts = read_weights(run)
    settings, classes = stored_settings(run.read_config()), len(facts["classes"])
    model: Classifier
    with seeded(0):
        if settings.adapter is None:
            if backbone is not None:
                raise OQCError(f"{run.path} is not an adapter run, so it takes no backbone.")
            model = build_deep_vit(settings, classes)
            fill(model, tensors, run)
        else:
            model = adapt(_same_backbone(run, settings.adapter, facts["backbone"], backbone), settings.adapter, classes)
            fill(model.saved_part(), tensors, run)
    model.classes = facts["classes"]
    return model.eval()


def _same_backbone(
    run: RunFolder, adapter: AdapterSettings, saved: dict[str, Any], given: Path | str | None
) -> Backbone:
    source: Path | str = adapter.backbone
    if given is not None:
        source = local_folder(given) or given
    elif adapter.backbone_path is not None:
        source = (run.path / saved.get("folder", adapter.backbone)).resolve()
        if not source.is_dir():
            raise OQCError(
                f"The backbone {adapter.backbone} is no longer where it was. Name its folder: --backbone DIR for "
                "oqc predict and oqc analyze, backbone=DIR for load_model."
            )
    backbone = load_backbone(source, saved["image_size"])
    if backbone.fingerprint != saved["fingerprint"]:
        raise OQCError(
            f"{source} is not the backbone that {run.path.name} was trained on: their weights differ. "
            f"Name the original {saved['name']}."
        )
    return backbone
