"""`model.safetensors`: a run's final tensors, and facts about them such as the class names of its logits."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.models.adapted_classifier import AdaptedClassifier
from oqc.models.classifier import Classifier
from oqc.models.deep_vit import DeepViT
from oqc.models.probe import probe_outputs
from oqc.records.code import changed_parts
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION, check_format


def save_weights(model: Classifier, path: Path) -> None:
    """Of an adapted model, only what trained, with the identity of its backbone."""
    # Copies, because safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in _stored_part(model).state_dict().items()}
    facts: dict[str, Any] = {"format_version": FORMAT_VERSION, "classes": list(model.classes), "order": list(tensors)}
    facts["white_level"] = model.white_level
    if isinstance(model, AdaptedClassifier):
        origin = model.origin
        facts["backbone"] = {"name": origin.name, "fingerprint": origin.fingerprint, "image_size": origin.image_size}
        facts["backbone"]["pixels"] = vars(origin.pixels)
        if origin.folder is not None:
            # Seen from the run, so that the two can move together. Windows has no such path to another drive.
            with suppress(ValueError):
                folder = os.path.relpath(origin.folder.resolve(), path.parent.resolve())
                facts["backbone"]["folder"] = Path(folder).as_posix()
    # One entry, because safetensors writes several in no fixed order.
    write_atomically(path, save(tensors, metadata={"oqc": json.dumps(facts)}))


class Weights:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.result = run, run.read_result()
        if self.result.status == "diverged":
            raise OQCError(f"{run.path} diverged, so it has no weights.")
        if not run.weights.exists():
            raise OQCError(f"{run.path} has no {run.weights.name}. Train it again with rerun=true to get one.")
        try:
            with safe_open(run.weights, framework="pt") as file:
                self.facts = json.loads(file.metadata()["oqc"])
                check_format(self.facts.get("format_version"), run.weights)
                self.classes = self.facts["classes"]
                self.tensors = {name: file.get_tensor(name) for name in self.facts.get("order") or file.keys()}
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise OQCError(f"{run.weights} is damaged: {error}") from error

    def load_into(self, model: Classifier, settings: Settings, *, allow_changed_code: bool = False) -> None:
        """`model` is new, and was built from the run's `settings` by today's code."""
        changed = changed_parts(self.result.probes, probe_outputs(settings, model)) if self.result.probes else []
        if changed and not allow_changed_code:
            raise OQCError(
                f"The code of the {' and the '.join(changed)} has changed since {self.run.path.name} was trained, so "
                "its weights now compute something else. Go back to that code, or train again. To load them anyway: "
                "allow_changed_code=True for load_model, --allow-changed-code for oqc predict."
            )
        part, same_code = _stored_part(model), bool(self.result.probes) and not changed
        try:
            part.load_state_dict(renamed_for(part, self.tensors) if same_code else self.tensors)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:200]
            raise OQCError(f"{self.run.weights} does not fit the model that its config builds now: {cause}") from error
        model.classes = self.classes
        model.white_level = self.facts.get("white_level", 65535)  # the only scale of files without this fact


def renamed_for(model: nn.Module, stored: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A Deep-ViT's tensors under today's names. Probes fill it by place, so where they agree, so do the places."""
    if isinstance(model, AdaptedClassifier):
        return model.renamed(stored)
    names = list(model.state_dict())
    by_place = isinstance(model, DeepViT) and len(names) == len(stored)
    return dict(zip(names, stored.values(), strict=True)) if by_place else stored


def _stored_part(model: Classifier) -> nn.Module:
    return model.saved_part() if isinstance(model, AdaptedClassifier) else model
