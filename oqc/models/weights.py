"""`model.safetensors`: a run's final weights, with the class names that its logits stand for."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from oqc.config.compose import stored_settings
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.models.build import build_model, seeded
from oqc.models.classifier import Classifier
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION, check_format


def save_weights(model: Classifier, path: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    facts = {"format_version": FORMAT_VERSION, "classes": list(model.classes)}
    # One entry, because safetensors writes several in no fixed order.
    write_atomically(path, save(tensors, metadata={"oqc": json.dumps(facts)}))


def load_model(run_dir: Path | str) -> Classifier:
    """The trained model of a finished run, on the CPU and in evaluation mode.

    It takes uint8 images [batch, 3, height, width] and normalises them itself. `model.classes` names its logits.
    """
    run = RunFolder(Path(run_dir))
    if run.read_result().status == "diverged":
        raise OQCError(f"{run.path} diverged, so it has no weights.")
    if not run.weights.exists():
        raise OQCError(f"{run.path} has no {run.weights.name}. Train it again with rerun=true to get one.")
    try:
        with safe_open(run.weights, framework="pt") as file:
            facts = json.loads(file.metadata()["oqc"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OQCError(f"{run.weights} is damaged: {error}") from error
    check_format(facts.get("format_version"), run.weights)

    with seeded(0):
        model = build_model(stored_settings(run.read_config()), len(facts["classes"]))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise OQCError(f"{run.weights} does not fit the model that its config builds now: {cause}") from error
    model.classes = facts["classes"]
    return model.eval()
