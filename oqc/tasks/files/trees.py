"""A tree is a set of named files. The readers see only trees, so they treat folders and archives alike."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from oqc.errors import OQCError
from oqc.tasks.files.caches import CACHE_FOLDER

MAX_FILE_BYTES = 1 << 30

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", CACHE_FOLDER}


@dataclass(frozen=True)
class Tree:
    path: Path
    names: list[str]  # relative, with "/", sorted, without clutter
    read: Callable[[str], bytes]
    folders: list[str] = field(default_factory=list)  # at least the empty ones, each with a final "/"

    def where(self, name: str) -> str:
        """A file's or folder's name for messages."""
        return f"{self.path}/{name}".rstrip("/")

    def lines(self, name: str) -> list[str]:
        try:
            return self.read(name).decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise OQCError(f"{self.where(name)} is not UTF-8 text. Save it as UTF-8, or restore it.") from error


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def folder_tree(path: Path, prefixes: tuple[str, ...] = ("",)) -> Tree:
    """Only top-level names that start with one of `prefixes` count."""
    names, empty = [], []
    for name, file in _walk(path, prefixes):
        if file is None:
            empty.append(name)
        elif file.is_file():
            names.append(name)
        else:
            raise OQCError(f"{path}/{name} is a broken link, to {Path(file).readlink()}. Fix or remove it.")
    return Tree(path, sorted(names), lambda name: read_file(f"{path}/{name}"), empty)


def signature(path: Path, prefixes: tuple[str, ...] = ("",)) -> str:
    """Hash the names, sizes and times of a folder's files, or of an archive, without reading their content."""
    lines = []
    for name, file in _walk(path, prefixes) if path.is_dir() else [("", path)]:
        try:
            status = file and file.stat()
            lines.append(f"{name} {status.st_size} {status.st_mtime_ns}" if status else name)
        except OSError:  # a broken link is reported when it is read
            lines.append(name)
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()[:16]


def _walk(
    folder: Path, prefixes: tuple[str, ...], parent: str = "", above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str] | None]]:
    """Each file with its entry, and each empty folder with None."""
    real = folder.resolve()
    if real in above:  # links are followed, but not in circles
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
        if parent and not entries:
            yield parent, None
        for entry in entries:
            if not (parent or entry.name.lower().startswith(prefixes)):
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, prefixes, f"{parent}{entry.name}/", (*above, real))
            elif entry.is_file() or entry.is_symlink():
                yield parent + entry.name, entry
    except OSError as error:
        raise OQCError(f"Cannot read {error.filename or folder}: {error.strerror}.") from error


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  a Path for each image costs seconds
            check_size(path, os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise OQCError(f"Cannot read {path}: {error.strerror}. Replace or remove it.") from error


def check_size(origin: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OQCError(f"{origin} is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for one file. Remove it.")
