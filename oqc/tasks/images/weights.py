"""What an image model's weight file holds beside its tensors: class names, and the backbone of an adapter."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from oqc.config.compose import stored_settings
from oqc.config.settings import ImageSettings
from oqc.errors import OQCError
from oqc.models.weights import Weights, write_weights
from oqc.records.folder import RunFolder
from oqc.tasks.images.adapted_classifier import AdaptedClassifier
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.probe import probe_outputs


def image_settings(run: RunFolder) -> ImageSettings:
    if not isinstance(settings := stored_settings(run.read_config()), ImageSettings):
        raise OQCError(f"{run.path} was trained on a text, and this needs a run on images.")
    return settings


def save_weights(model: Classifier, path: Path) -> None:
    """For an adapted model, save only the trained part, and the identity of its backbone."""
    facts: dict[str, Any] = {"classes": list(model.classes), "white_level": model.white_level}
    if isinstance(model, AdaptedClassifier):
        origin = model.origin
        facts["backbone"] = {"name": origin.name, "fingerprint": origin.fingerprint, "image_size": origin.image_size}
        facts["backbone"]["pixels"] = vars(origin.pixels)
        if origin.folder is not None:
            # Seen from the run, so that the two can move together. Windows has no such path to another drive.
            with suppress(ValueError):
                folder = os.path.relpath(origin.folder.resolve(), path.parent.resolve())
                facts["backbone"]["folder"] = Path(folder).as_posix()
    write_weights(model, facts, path)


def load_weights(
    weights: Weights, model: Classifier, settings: ImageSettings, *, allow_changed_code: bool = False
) -> None:
    """`model` is new, and was built from the run's `settings`."""
    weights.load_into(model, partial(probe_outputs, settings, model), allow_changed=allow_changed_code)
    model.classes, model.white_level = weights.facts["classes"], weights.facts["white_level"]
