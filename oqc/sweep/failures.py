"""`failure.txt`: why a run failed, in words that can be shared like the rest of its record."""

import re
import socket
from contextlib import suppress
from pathlib import Path

from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.sweep.jobs import Job

# An absolute path's folders, on POSIX and on Windows, but not those of a URL.
_FOLDERS = re.compile(r"(?<![\w:/.~])/(?:[^\s/]+/)*(?=[^\s/])|\b[A-Za-z]:\\(?:[^\s\\]+\\)*")
_ADDRESS = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}\b")


def record_failure(job: Job, message: str) -> None:
    """Write the message, unless the run has a result, another process is training it, or the disk is full."""
    folder = job.folder
    with suppress(OQCError), folder.lock():
        if not folder.result.exists():
            write_atomically(folder.failure, _anonymous(message, job) + "\n")


def _anonymous(message: str, job: Job) -> str:
    settings = job.settings
    # The folders that we know go first, as their names may hold spaces.
    known = [settings.output_dir, settings.data_dir, settings.dataset.path, Path.cwd(), Path.home()]
    for folder in sorted((path.absolute() for path in known if path), key=lambda path: -len(path.parts)):
        if len(folder.parts) > 1:
            message = re.sub(rf"(?<![\w.]){re.escape(str(folder))}(?![\w-])", "...", message)
    host = re.escape(socket.gethostname().partition(".")[0])
    message = re.sub(rf"\b{host}\b(?:\.[\w-]+)*", "<host>", _FOLDERS.sub(".../", message))
    return _ADDRESS.sub("<host>", message).encode(errors="replace").decode()
