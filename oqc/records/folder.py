"""One run's folder: its files, its lock and its state."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.files import visible_folders, write_atomically
from oqc.records import migrate
from oqc.records.result import Result, read_stored

ARCHIVE = ".archive"


class RunBusy(OQCError):
    """Another live process is writing this run."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.result = path / "result.json"
        self.weights = path / "model.safetensors"
        self.failure = path / "failure.txt"
        # Names the command whose `rerun=true` began the run, until that command has come to its end.
        self.rerun_mark = path / ".rerun"
        # Outside the folder, so that the folder can be archived under the lock.
        self._lock_file = path.parent / ".locks" / f"{path.name}.lock"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the exclusive right to write this run. The system frees the lock of a process that dies."""
        # Wait a little, because `is_running` in another process takes the lock for a moment.
        lock = FileLock(self._lock_file, timeout=0.5)
        try:
            lock.acquire()
        except Timeout:
            raise RunBusy(f"{self.path.name} is running in another process.") from None
        except OSError as error:
            raise OQCError(
                f"Cannot write to {self.path.parent}: {error.strerror}. Choose another output_dir."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        if not self._lock_file.exists():
            return False
        try:
            with FileLock(self._lock_file, timeout=0.05):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy of the runs
            return False

    def read_result(self) -> Result:
        if not self.result.exists():
            raise OQCError(f"{self.path} is not a finished run: it has no {self.result.name}.")
        return read_stored(self.result, Result, lambda content: migrate.result(content, self._last_epoch))

    def _last_epoch(self) -> dict[str, Any]:
        with suppress(OQCError, IndexError, TypeError, ValueError):  # the result stands without its history
            return dict(self.read_metrics()[-1])
        return {}

    def write_result(self, result: Result) -> None:
        write_atomically(self.result, result.model_dump_json(indent=1) + "\n")

    def read_config(self) -> dict[str, Any]:
        try:
            return migrate.config(dict(yaml.safe_load(self.config.read_bytes())))
        except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise OQCError(f"{self.config} is missing or damaged.") from error

    def write_config(self, settings: Settings) -> None:
        write_atomically(self.config, yaml.safe_dump(_portable(settings.model_dump()), sort_keys=False))

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return one dict for each epoch that the run has logged."""
        if not self.metrics.exists():
            return []
        try:
            return [json.loads(line) for line in self.metrics.read_bytes().splitlines() if line.strip()]
        except (OSError, ValueError) as error:
            raise OQCError(f"{self.metrics} is damaged.") from error

    def write_metrics(self, epochs: list[dict[str, Any]]) -> None:
        """Write the whole history anew, so that a resumed run can neither tear nor repeat a line."""
        write_atomically(self.metrics, "".join(json.dumps(epoch) + "\n" for epoch in epochs))

    def read_failure(self) -> str:
        return _text_if_any(self.failure) or ""

    def rerun_by(self) -> str | None:
        return _text_if_any(self.rerun_mark)

    def archive(self) -> Path:
        """Move the run to where tables do not look."""
        archive = self.path.parent / ARCHIVE
        places = (archive / f"{self.path.name}.{n}" for n in count(1))
        try:
            archive.mkdir(exist_ok=True)
            return self.path.rename(next(place for place in places if not place.exists()))
        except OSError as error:
            raise OQCError(f"Cannot move {self.path} to {archive}: {error.strerror}.") from error

    def checkpoints(self) -> list[Path]:
        """List the checkpoints, the newest first."""
        return sorted(self.path.glob("checkpoint-*.pt"), reverse=True)

    def remove_partial_files(self) -> None:
        """Delete the partial files of a killed process. The caller must hold the lock."""
        for path in self.path.glob(".*.part"):
            path.unlink()


def find_runs(root: Path) -> list[RunFolder]:
    """Every run at or below `root`, finished or not. Hidden folders, the archive among them, are left out."""
    marks = {"result.json", "config.yaml", "failure.txt"}
    return [RunFolder(folder) for folder, files in visible_folders(root) if marks.intersection(files)]


def _text_if_any(path: Path) -> str | None:
    try:
        return path.read_text("utf-8", "replace").strip()
    except OSError:
        return None


def _portable(value: Any) -> Any:
    """Plain YAML values, with absolute paths cut to their last part, so that records can be shared."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(item) for item in value]
    if isinstance(value, Path):
        return f".../{value.name}" if value.is_absolute() else value.as_posix()
    return value
