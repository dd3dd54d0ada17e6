"""Files that ship with the package, finding files, and writing a file so that it is whole or absent."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oqc.errors import OQCError


def bundled(name: str) -> Path:
    """A path of the repository, such as `configs`, in a checkout or in an installed wheel."""
    package = Path(__file__).parent
    installed = package / "_bundled"
    return (installed if installed.is_dir() else package.parent) / name


def visible_folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """`root` and the folders below it, each once and with its files. Links are followed, and hidden names left out."""
    seen = set()
    tops = [root]
    for top in tops:  # grows: links come last, so that a folder is found by its real path first
        for folder, children, files in os.walk(top):
            if (real := os.path.realpath(folder)) in seen:
                children.clear()
                continue
            seen.add(real)
            children[:] = sorted(child for child in children if not child.startswith("."))
            tops += [link for child in children if (link := Path(folder, child)).is_symlink()]
            yield Path(folder), [file for file in files if not file.startswith(".")]


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.access(path, os.F_OK))
    # Root may write anywhere, but should leave a folder that is marked read-only alone. On Windows that mark
    # protects no folder, and ordinary ones such as Documents have it.
    is_protected = sys.platform != "win32" and not nearest.stat().st_mode & 0o222
    return nearest.is_dir() and os.access(nearest, os.W_OK) and not is_protected


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has ended well."""
    # Not the process id, which repeats among the machines and containers that share a folder.
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OQCError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another folder, "
            "then run the same command again."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def csv_safe(cell: object) -> object:
    """Escape text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
