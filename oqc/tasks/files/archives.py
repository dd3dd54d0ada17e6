"""Reading a zip or a tar archive as a tree.

Nothing is extracted: that takes several times as long for 100,000 small files, and could write anywhere.
"""

import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from oqc.errors import OQCError
from oqc.tasks.files.trees import Tree, check_size, is_clutter

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 16 << 30

_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.error)
_UTF8_NAME = 0x800  # a flag of a zip's member


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and path.is_file()


def open_archive(path: Path, scratch: Path) -> AbstractContextManager[Tree]:
    """`scratch` is the folder for a temporary file."""
    return _open_zip(path) if path.suffix.lower() == ".zip" else _open_tar(path, scratch)


@contextmanager
def _open_zip(path: Path) -> Iterator[Tree]:
    with _naming_damage(path):
        archive = zipfile.ZipFile(path)
    with archive:
        members, folders, total = {}, [], 0
        for member in archive.infolist():
            name = member.filename
            if not member.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 names without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            total += member.file_size
            _check_member(path, name, member.file_size, total)
            if (plain := _plain_name(name)) and name.endswith(("/", "\\")):
                folders.append(f"{plain}/")
            elif plain:
                members[plain] = member

        def read(name: str) -> bytes:
            with _naming_damage(path), archive.open(members[name]) as file:
                return file.read(members[name].file_size + 1)  # bounded, in case the stated size is wrong

        yield Tree(path, sorted(members), read, folders)


@contextmanager
def _open_tar(path: Path, scratch: Path) -> Iterator[Tree]:
    # A compressed tar reads well only from front to back, so its files go into one temporary file first.
    with tempfile.TemporaryFile(dir=scratch) as spool:
        spans: dict[str, tuple[int, int]] = {}
        folders = []
        for name, content in _tar_files(path):
            if content is None:
                folders.append(f"{name}/")
            elif isinstance(content, bytes):
                spans[name] = (spool.tell(), spool.write(content))
            elif content in spans:
                spans[name] = spans[content]

        def read(name: str) -> bytes:
            start, size = spans[name]
            spool.seek(start)
            return spool.read(size)

        yield Tree(path, sorted(spans), read, folders)


def _tar_files(path: Path) -> Iterator[tuple[str, bytes | str | None]]:
    """Each name with its content: for a hard link the name of the earlier file, and for a folder None."""
    with _naming_damage(path), tarfile.open(path) as archive:
        total = 0
        for member in archive:
            total += member.size
            _check_member(path, member.name, member.size, total)
            if not (name := _plain_name(member.name)):
                continue
            if member.issym():
                raise OQCError(f"{path} holds a link, {member.name}. Pack the files themselves (tar -h).")
            if member.isdir():
                yield name, None
            elif member.islnk():
                _check_member(path, member.linkname, 0, total)
                yield name, _plain_name(member.linkname)
            elif member.isfile() and (file := archive.extractfile(member)):
                yield name, file.read()
        # tarfile takes a cut or broken header for the end, and stops before the checksum of the compression.
        stream = archive.fileobj
        if not stream or stream.tell() != archive.offset + tarfile.BLOCKSIZE or any(stream.read(16 << 20)):
            raise EOFError("it ends too early")


def _check_member(archive: Path, name: str, size: int, total: int) -> None:
    if ".." in name.replace("\\", "/").split("/") or name.startswith(("/", "\\")):
        raise OQCError(f"{archive} holds a path that leaves the archive, {name}. Use another copy.")
    check_size(f"{archive}/{name}", size)
    if total > MAX_UNPACKED_BYTES:
        raise OQCError(
            f"{archive} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB. If you trust it, unpack it yourself."
        )


def _plain_name(name: str) -> str:
    """The name as a tree lists it, or "" for hidden and system files."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return "" if any(map(is_clutter, parts)) else "/".join(parts)


@contextmanager
def _naming_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise OQCError(f"Cannot read {archive}: {error.strerror}.") from error
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise OQCError(f"{archive} is truncated or damaged ({cause}). Replace or delete it.") from error
