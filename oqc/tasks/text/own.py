"""The user's own text: one file, or the files of a folder in the order of their names."""

import hashlib
import mmap
import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path, PurePosixPath

from oqc.config.dataset import TextDataSettings, each_of
from oqc.errors import OQCError, first_few
from oqc.tasks.files.trees import folder_tree
from oqc.tasks.text.corpus import Corpus, Text

_NONE = "none"
_TEST_NAMES = {"test", "val", "valid", "validation"}


@dataclass(frozen=True)
class _File:
    path: Path
    size: int
    modified: int

    def read(self, start: int, stop: int) -> bytes:
        """The file is mapped only for a moment, so the process holds none of it, however large it is."""
        with self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                raise OQCError(f"{self.path} has changed since this run began. Run the command again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                return mapped[start:stop]


def read_own(keys: TextDataSettings) -> Corpus:
    assert keys.path and keys.test_share
    try:
        paths, tested = _choose(keys.path, keys)
        files = {path: _File(path, (status := path.stat()).st_size, status.st_mtime_ns) for path in paths}
        # A second copy of a file could put the test text into the training text. The test files' copies stay.
        kept: dict[str, _File] = {}
        for path in (path for path in [*tested, *paths] if files[path].size):
            kept.setdefault(_digest(files[path]), files[path])
    except OSError as error:
        raise OQCError(f"Cannot read {error.filename}: {error.strerror}. Check dataset.path.") from error
    if not kept:
        raise OQCError(f"{keys.path} holds no text.")

    in_test = [file for file in kept.values() if file.path in tested]
    rest = _joined([file for file in kept.values() if file.path not in tested])
    train, test = (rest, _joined(in_test)) if tested else rest.split(keys.test_share)
    origin = first_few([file.path.name for file in in_test]) if tested else f"the last {100 * keys.test_share:g}%"
    summary = f"{first_few([file.path.name for file in kept.values()])}; the test text is {origin}"
    used = {file.path for file in kept.values()}
    if copies := [path.name for path, file in files.items() if file.size and path not in used]:
        summary += f"; left out as copies of other files: {first_few(copies)}"
    return Corpus(train, test, hashlib.sha256(f"{[*kept]}{len(test)}".encode()).hexdigest()[:16], summary)


def _choose(root: Path, keys: TextDataSettings) -> tuple[list[Path], dict[Path, None]]:
    """All files to read, and those among them that are the test text, both in order."""
    folder, names = (root, folder_tree(root).names) if root.is_dir() else (root.parent, [root.name])
    tested = [] if keys.test == _NONE else _matching("test", each_of(keys.test), names)
    names = sorted({*(_matching("files", each_of(keys.files), names) or names), *tested})
    splits = [name for name in names if _TEST_NAMES.intersection(name.lower().replace("/", ".").split("."))]
    if splits and len(names) > 1 and not keys.test:
        raise OQCError(
            f"{first_few(splits)} may be the test text. Name its files with dataset.test, or pass dataset.test=none "
            "to join all files and test on the end."
        )
    return [folder / name for name in names], dict.fromkeys(folder / name for name in tested)


def _matching(key: str, patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    found = set()
    for pattern in patterns:
        if not (fits := {name for name in names if _is_meant(PurePosixPath(name), pattern)}):
            raise OQCError(f"dataset.{key}={pattern} names no file. The files are {first_few(list(names))}.")
        found |= fits
    return sorted(found)


def _is_meant(name: PurePosixPath, pattern: str) -> bool:
    """A pattern may also be a file's or a folder's exact name, whatever signs that has."""
    return name.is_relative_to(pattern) or name.match(pattern)


@cache
def _digest(file: _File) -> str:
    with file.path.open("rb") as content:
        if b"\0" in content.read(8192):  # as in any PDF, archive or image, and in UTF-16
            raise OQCError(
                f"{file.path} is not plain text. Save it as UTF-8 text, or choose the files to read, "
                "as in 'dataset.files=*.txt'."
            )
        content.seek(0)
        return hashlib.file_digest(content, "sha256").hexdigest()


def _joined(files: Sequence[_File]) -> Text:
    starts = [0, *accumulate(file.size for file in files)]

    def read(start: int, stop: int) -> bytes:
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, stop - 1)
        parts = zip(files[first:last], starts[first:last], strict=False)
        return b"".join(file.read(max(start - offset, 0), stop - offset) for file, offset in parts)

    return Text(read, range(starts[-1]))
