"""The checkpoints of an unfinished run: plain tensors and primitives, the last two kept."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

import torch

from oqc.files import write_atomically
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION, check_format

log = logging.getLogger(__name__)

_DAMAGED = ".damaged"


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def save(self, step: int, state: dict[str, Any]) -> None:
        # Through memory, because torch.save reports a full disk as an internal error.
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION} | state, buffer)
        path = self.folder.path / f"checkpoint-{step:09d}.pt"
        write_atomically(path, buffer.getvalue())
        for old in [other for other in self.folder.checkpoints() if other < path][1:]:
            old.unlink()

    def latest(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole."""
        for path in self.folder.checkpoints():
            try:
                state = _read(path)
            except Exception:  # damage surfaces as nearly any kind
                log.warning("%s is damaged. Going back to the one before, or to the start.", path)
                # Left in place, it would count as one of the two that are kept.
                path.replace(path.with_suffix(_DAMAGED))
                continue
            check_format(state.get("format_version"), path)
            return state
        return None

    def clear(self) -> None:
        for path in [*self.folder.path.glob(f"checkpoint-*{_DAMAGED}"), *self.folder.checkpoints()]:
            path.unlink()


def _read(path: Path) -> dict[str, Any]:
    # torch.load does not check the checksums that torch.save writes, and leaves a tensor
    # unfilled where a flipped bit makes its entry a folder.
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None or any(entry.external_attr & 0x10 for entry in archive.infolist()):
            raise zipfile.BadZipFile
    return dict(torch.load(path, map_location="cpu", weights_only=True))
