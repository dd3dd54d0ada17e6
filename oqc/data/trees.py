"""A folder, a zip or a tar archive as one thing: named files that can be read.

No archive is unpacked under the names that it holds, so none can write anywhere.
"""

import hashlib
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from oqc.data.cache import CACHE_FOLDER
from oqc.errors import OQCError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_FILE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 16 << 30

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", CACHE_FOLDER}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError)
_DAMAGE_OF_ARCHIVES = (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Tree:
    path: Path
    names: list[str]  # relative, with "/", sorted, without clutter
    read: Callable[[str], bytes]

    def where(self, name: str) -> str:
        """A file's or folder's name for messages."""
        return f"{self.path}/{name}".rstrip("/")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def open_tree(path: Path, scratch: Path, only: tuple[str, ...] = ("",)) -> AbstractContextManager[Tree]:
    """`scratch` takes a temporary file. Of a folder, only top-level names that start with `only` count."""
    if path.is_dir():
        names = sorted(name for name, _ in _walk(path, only))
        return nullcontext(Tree(path, names, lambda name: _read_file(f"{path}/{name}")))
    return _open_zip(path) if path.suffix.lower() == ".zip" else _open_tar(path, scratch)


def stamp(path: Path, only: tuple[str, ...] = ("",)) -> str:
    """Changes when a file is added, removed, renamed or rewritten. Reads no file."""
    lines = []
    for name, file in _walk(path, only) if path.is_dir() else [("", path)]:
        try:
            status = file.stat()
            lines.append(f"{name} {status.st_size} {status.st_mtime_ns}")
        except OSError:  # a broken link is reported when it is read
            lines.append(name)
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()[:16]


def _walk(
    folder: Path, only: tuple[str, ...], prefix: str = "", above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str] | Path]]:
    real = folder.resolve()
    if real in above:  # links are followed, but not in circles
        return
    try:
        for entry in list(os.scandir(folder)):
            if is_clutter(entry.name) or not (prefix or entry.name.lower().startswith(only)):
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, only, f"{prefix}{entry.name}/", (*above, real))
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name, entry
    except OSError as error:
        raise OQCError(f"Cannot read {error.filename or folder}: {error.strerror}.") from error


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  a Path for each image costs seconds
            _check_size(path, os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise OQCError(f"Cannot read {path}: {error.strerror}. Replace or remove it.") from error


@contextmanager
def _open_zip(path: Path) -> Iterator[Tree]:
    with _reading(path):
        archive = zipfile.ZipFile(path)
    with archive:
        members, total = {}, 0
        for member in archive.infolist():
            name = member.filename
            if not member.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            total += member.file_size
            if (kept := _admit(path, name, member.file_size, total)) and not name.endswith(("/", "\\")):
                members[kept] = member

        def read(name: str) -> bytes:
            with _reading(path), archive.open(members[name]) as file:
                return file.read(members[name].file_size + 1)  # bounded, should the stated size be a lie

        yield Tree(path, sorted(members), read)


@contextmanager
def _open_tar(path: Path, scratch: Path) -> Iterator[Tree]:
    # A compressed tar reads well only from front to back, so its files go into one nameless file first.
    with tempfile.TemporaryFile(dir=scratch) as spool:
        spans: dict[str, tuple[int, int]] = {}
        for name, content in _tar_files(path):
            if isinstance(content, bytes):
                spans[name] = (spool.tell(), len(content))
                spool.write(content)
            elif content in spans:
                spans[name] = spans[content]

        def read(name: str) -> bytes:
            spool.seek(spans[name][0])
            return spool.read(spans[name][1])

        yield Tree(path, sorted(spans), read)


def _tar_files(path: Path) -> Iterator[tuple[str, bytes | str]]:
    """Each file's name, with its content or, for a hard link, the name of the earlier file."""
    with _reading(path), tarfile.open(path) as archive:
        total = 0
        for member in archive:
            total += member.size
            if not (name := _admit(path, member.name, member.size, total)):
                continue
            if member.issym():
                raise OQCError(f"{path} holds a link, {member.name}. Pack the files themselves (tar -h).")
            if member.islnk():
                yield name, _admit(path, member.linkname, 0, total)
            elif member.isfile() and (file := archive.extractfile(member)):
                yield name, file.read()
        _check_tar_end(archive.fileobj, archive.offset)  # type: ignore[arg-type]


def _check_tar_end(stream: IO[bytes], offset: int) -> None:
    """tarfile takes a cut or broken header for the end, and stops before the checksum of the compression."""
    whole_block = stream.tell() == offset + tarfile.BLOCKSIZE
    if not whole_block or any(stream.read(16 << 20)):
        raise EOFError("it ends too early")


def _admit(archive: Path, name: str, size: int, total: int) -> str:
    """A member's plain name, or "" for clutter."""
    parts = name.replace("\\", "/").split("/")
    if ".." in parts or name.startswith(("/", "\\")):
        raise OQCError(f"{archive} holds a path that leaves the archive, {name}. Use another copy.")
    _check_size(f"{archive}/{name}", size)
    if total > MAX_UNPACKED_BYTES:
        raise OQCError(
            f"{archive} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB. If you trust it, unpack it yourself."
        )
    parts = [part for part in parts if part not in ("", ".")]
    return "" if any(map(is_clutter, parts)) else "/".join(parts)


def _check_size(origin: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OQCError(f"{origin} is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for one file. Remove it.")


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise OQCError(f"Cannot read {archive}: {error.strerror}.") from error
    except _DAMAGE_OF_ARCHIVES as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise OQCError(f"{archive} is truncated or damaged ({cause}). Replace or delete it.") from error
