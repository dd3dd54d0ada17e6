"""What a run's folder already holds, and whether that is to be kept, continued or set aside."""

import logging
from dataclasses import dataclass
from typing import Any

from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.result import Result
from oqc.training.checkpoints import Checkpoints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Earlier:
    """At most one field is set. With none, the run starts from nothing."""

    result: Result | None = None
    checkpoint: dict[str, Any] | None = None
    outdated: str | None = None  # why the folder goes to the archive


def find_earlier(checkpoints: Checkpoints, *, rerun: bool) -> Earlier:
    """Only for the holder of the run's lock. It archives nothing itself, as the run may yet not start."""
    folder, origin = checkpoints.folder, checkpoints.origin
    folder.remove_scraps()
    # A rerun that was cut short goes on like any other run. Else it could never be requeued.
    if rerun and not folder.rerun_mark.exists() and (folder.result.exists() or folder.checkpoints()):
        return Earlier(outdated="rerun=true trains it again.")
    if folder.result.exists():
        try:
            result = folder.read_result()
        except OQCError as error:
            if rerun:
                return Earlier(outdated=str(error))
            raise OQCError(f"{error} rerun=true archives the run and trains it again.") from error
        if rerun and changes(origin_of(result), origin):
            return Earlier(outdated="rerun=true trains it again.")
        return Earlier(result=result)
    checkpoint = checkpoints.latest()
    if checkpoint and (changed := changes(checkpoint["origin"], origin)):
        return Earlier(outdated=f"Its {changed} changed since the checkpoint, so it starts again.")
    return Earlier(checkpoint=checkpoint)


def origin_of(result: Result) -> dict[str, str]:
    return {"data": result.data.fingerprint, "model code": result.code_fingerprint or ""}


def changes(then: dict[str, str], now: dict[str, str]) -> str:
    """Which of the fingerprints that both have differ, in words. Empty when none does."""
    return " and ".join(what for what in then if now.get(what, then[what]) != then[what])


def warn_of_changes(folder: RunFolder, changed: str) -> None:
    log.warning(
        "%s is skipped, but its %s changed since it ran. rerun=true archives it and trains it again.",
        folder.path.name,
        changed,
    )
