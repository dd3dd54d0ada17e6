"""What a run needs: the one decision between skipping, resuming and training anew."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.code import Probes, changed_parts
from oqc.records.folder import RunFolder
from oqc.records.identity import run_path
from oqc.records.result import Result

State = Literal["done", "diverged", "stale", "damaged", "running", "failed", "interrupted", "missing"]
# "train" goes on from a checkpoint if there is one, and "replace" first archives what is there.
Action = Literal["skip", "analyze", "train", "replace", "refuse"]


@dataclass(frozen=True)
class Origin:
    """The data and code that a run is made from. A fact that is unknown never counts as a change."""

    data: str | None = None
    probes: Probes = field(default_factory=dict)
    # Only checkpoints have these. One may have been copied from another run, and in format 1 it has no probes.
    name: str | None = None
    shapes: list[list[int]] | None = None

    def changes(self, now: "Origin") -> str:
        facts = {"config": (self.name, now.name), "data": (self.data, now.data), "model": (self.shapes, now.shapes)}
        changed = [what for what, (then, today) in facts.items() if then and today and then != today]
        return " and ".join([*changed, *changed_parts(self.probes, now.probes)])


@dataclass(frozen=True)
class Need:
    state: State
    action: Action
    reason: str = ""
    result: Result | None = None  # the stored result, if it is still valid


def need_of(
    settings: Settings, now: Callable[[Result | None], Origin], command: str, checkpoint: Origin | None = None
) -> Need:
    """Decide what to do with a run. A sweep asks first, and the run asks again under its lock, with its `checkpoint`.

    `now` is called only if there is a result or checkpoint to check. `command` names the sweep: a rerun that was cut
    short goes on under the same command, or it could never be requeued.
    """
    folder = RunFolder(run_path(settings))
    rerun = settings.rerun and folder.rerun_by() != command
    asked = "rerun=true trains it again."
    if not folder.result.exists():
        state = _unfinished_state(folder)
        if checkpoint and rerun:
            return Need(state, "replace", asked)
        if checkpoint and (changed := checkpoint.changes(now(None))):
            return Need("stale", "replace", f"Its {changed} changed since the checkpoint, so it starts again.")
        return Need(state, "train", folder.read_failure())
    try:
        result = folder.read_result()
    except OQCError as error:
        if settings.rerun:
            return Need("damaged", "replace", str(error))
        return Need("damaged", "refuse", f"{error} rerun=true archives the run and trains it again.")
    state = "done" if result.status == "finished" else "diverged"
    if rerun:
        return Need(state, "replace", asked)
    if changed := Origin(result.data.fingerprint, result.probes).changes(now(result)):
        return Need("stale", "replace", f"Its {changed} changed since it ran, so it is trained again.")
    # A run may be killed after its result, before it has analysed and tidied up.
    unfinished = (settings.analyze and not result.analyses and folder.weights.exists()) or folder.checkpoints()
    return Need(state, "analyze" if unfinished else "skip", result=result)


def _unfinished_state(folder: RunFolder) -> State:
    if folder.is_running():
        return "running"
    if folder.failure.exists():
        return "failed"
    return "interrupted" if folder.config.exists() else "missing"
