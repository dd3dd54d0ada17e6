"""Which release, commit and libraries made a run."""

import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version

import oqc.files

_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "peft", "numpy")


def commit() -> str | None:
    """The checkout's commit, marked when it has edits. None for an installed package."""
    checkout = Path(oqc.files.__file__).parents[1]
    if not (checkout / ".git").exists():
        return None
    try:
        head, edits = (
            subprocess.run(["git", *command], cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "--", "oqc", "configs"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return head[:12] + ("-dirty" if edits else "")


def versions() -> dict[str, str]:
    found = {"python": python_version()}
    for name in ("oqc", *(library for library in _LIBRARIES if library in sys.modules)):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found
