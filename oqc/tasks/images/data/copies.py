"""Finding the copies of an official dataset, and choosing one."""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from oqc.errors import OQCError
from oqc.tasks.files.archives import is_archive
from oqc.tasks.files.trees import Tree, is_clutter
from oqc.tasks.images.data.catalog import Official
from oqc.tasks.images.data.layouts.cifar import read_binary, read_python
from oqc.tasks.images.data.layouts.folders import read_official
from oqc.tasks.images.data.layouts.parquet import read_parquet
from oqc.tasks.images.data.listing import Listing, differences

log = logging.getLogger(__name__)

_READERS = (read_binary, read_python, read_parquet, read_official)
# How the top-level names of a copy start. When data_dir is itself a copy, nothing else in it is read.
PARTS_OF_A_COPY = ("train", "test", "val", "data", "meta", "fine_label_names")

_DEPTH = 3
_PARQUET_FILES = ("train*.parquet", "data/train*.parquet")


def find_copies(official: Official, folder: Path) -> list[Path]:
    """What may be a copy: anything named after the dataset, and `folder` itself if it looks like one.

    Other subfolders are not searched, since a shared data folder can hold millions of files.
    """
    if is_archive(folder):
        return [folder]
    markers = [*official.marker_files, *_PARQUET_FILES]
    if _is_named(official, folder.resolve()):
        markers.append("train*")
    try:
        itself = [folder] if any(any(folder.glob(pattern)) for pattern in markers) else []
        return [*_named_below(official, folder), *itself]
    except OSError as error:
        raise OQCError(f"Cannot read {error.filename}: {error.strerror}. Check data_dir.") from error


def _is_named(official: Official, path: Path) -> bool:
    return official.kind in re.sub("[^a-z0-9]", "", path.name.lower())


def _named_below(official: Official, folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if depth and folder.is_dir() else []:
        named = _is_named(official, path)
        if is_clutter(path.name):
            continue
        if named and path.is_dir():
            yield from _named_below(official, path, depth - 1)
            yield path
        elif (named or depth < _DEPTH) and is_archive(path):  # as in tiny-imagenet/archive.zip
            yield path


def choose_copy(
    official: Official, copies: list[Path], open_copy: Callable[[Path], Tree]
) -> tuple[Path, Listing] | None:
    """The first complete copy, else the largest, else None."""
    readable, errors = [], []
    for path in copies:
        try:
            tree = open_copy(path)
            listing = next(filter(None, (read(tree, official) for read in _READERS)), None)
        except OQCError as error:
            errors.append(error)
            continue
        if listing is None:
            log.warning("%s holds no %s in a known layout", path, official.title)
        elif differences(listing, official):
            readable.append((path, listing))
        else:
            readable = [(path, listing)]
            break

    if errors and not readable:
        raise errors[0]
    for skipped in errors:
        log.warning("Skipped a copy: %s", skipped)
    return max(readable, key=lambda copy: len(copy[1].train), default=None)
