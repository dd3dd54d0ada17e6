"""`model.safetensors`: a run's final tensors, and facts about them such as the class names of its logits."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION, check_format


def write_weights(module: nn.Module, facts: dict[str, Any], path: Path) -> None:
    # Copies, because safetensors refuses tied weights.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    # One entry, because safetensors writes several in no fixed order.
    write_atomically(path, save(tensors, metadata={"oqc": json.dumps({"format_version": FORMAT_VERSION} | facts)}))


def read_weights(run: RunFolder) -> tuple[dict[str, Tensor], dict[str, Any]]:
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
    return tensors, facts


def fill(module: nn.Module, tensors: dict[str, Tensor], run: RunFolder) -> None:
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise OQCError(f"{run.weights} does not fit the model that its config builds now: {cause}") from error
