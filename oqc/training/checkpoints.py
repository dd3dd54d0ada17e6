"""The checkpoints of an unfinished run: plain tensors and primitives, the last two kept."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from oqc.files import write_atomically
from oqc.records.result import FORMAT_VERSION, check_format

log = logging.getLogger(__name__)


class Checkpoints:
    """`origin` says which config, data and code the run belongs to, and is stored with each checkpoint."""

    def __init__(self, folder: Path, origin: dict[str, str]) -> None:
        self.folder, self.origin = folder, origin

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoint-*.pt"), reverse=True)

    def save(self, step: int, state: dict[str, Any]) -> None:
        # Through memory, because torch.save reports a full disk as an internal error.
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, "origin": self.origin, **state}, buffer)
        path = self.folder / f"checkpoint-{step:09d}.pt"
        write_atomically(path, buffer.getvalue())
        for old in [other for other in self._newest_first() if other < path][1:]:
            old.unlink()

    def latest(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole."""
        for path in self._newest_first():
            try:
                # torch.load does not check the checksums that torch.save writes.
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip() is not None:
                        raise zipfile.BadZipFile
                state = torch.load(path, map_location="cpu", weights_only=True)
            except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError):
                log.warning("%s is damaged. Going back to the one before, or to the start.", path)
                continue
            check_format(state.get("format_version"), path)
            return state
        return None

    def changes(self, state: dict[str, Any]) -> list[str]:
        """What is no longer as it was when `state` was saved."""
        return [what for what, fingerprint in self.origin.items() if state["origin"].get(what) != fingerprint]

    def clear(self) -> None:
        for path in [*self._newest_first(), *self.folder.glob(".*.part")]:
            path.unlink()
