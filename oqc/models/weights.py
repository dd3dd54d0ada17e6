"""`model.safetensors`: a run's final tensors, and the facts about them that its task needs."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.models.base import Model
from oqc.records import migrate
from oqc.records.code import Probes, changed_parts
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION, check_format


def write_weights(model: Model, facts: Mapping[str, Any], path: Path) -> None:
    # Copies, because safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in model.saved_part().state_dict().items()}
    # One entry, because safetensors writes several in no fixed order.
    entry = json.dumps({"format_version": FORMAT_VERSION, "order": list(tensors), **facts})
    write_atomically(path, save(tensors, metadata={"oqc": entry}))


class Weights:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.result = run, run.read_result()
        if self.result.status == "diverged":
            raise OQCError(f"{run.path} diverged, so it has no weights.")
        if not run.weights.exists():
            raise OQCError(f"{run.path} has no {run.weights.name}. Train it again with rerun=true to get one.")
        try:
            with safe_open(run.weights, framework="pt") as file:
                facts = json.loads(file.metadata()["oqc"])
                check_format(facts.get("format_version"), run.weights)
                self.facts = migrate.weight_facts(facts, file.keys())
                self.tensors = {name: file.get_tensor(name) for name in self.facts["order"]}
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise OQCError(f"{run.weights} is damaged: {error}") from error

    def load_into(self, model: Model, probe: Callable[[], Probes], *, allow_changed: bool) -> None:
        """`model` was built from the run's settings by today's code, and `probe` says what that code computes."""
        changed = changed_parts(self.result.probes, probe()) if self.result.probes else []
        if changed and not allow_changed:
            raise OQCError(
                f"The code of the {' and the '.join(changed)} has changed since {self.run.path.name} was trained, so "
                "its weights now compute something else. Go back to that code, or train again. To load them anyway: "
                "allow_changed_code=True for load_model, --allow-changed-code for oqc predict."
            )
        part, same_code = model.saved_part(), bool(self.result.probes) and not changed
        try:
            part.load_state_dict(model.renamed(self.tensors) if part is model and same_code else self.tensors)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise OQCError(f"{self.run.weights} does not fit the model that its config builds now: {cause}") from error
