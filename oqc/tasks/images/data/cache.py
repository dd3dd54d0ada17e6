"""The cache of decoded images, which has one file for each dataset.

The file is a line of JSON, padded to whole pages, and then the pixels: uint8 N×3×H×W, train before test.
"""

import logging
import mmap
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from oqc.files import replacing
from oqc.tasks.images.data.listing import Origins

log = logging.getLogger(__name__)

# This is part of every file's name. Raise it when the format or the decoding changes.
VERSION = 1

PerChannel = tuple[float, float, float]


class Contents(BaseModel):
    """Everything about a decoded dataset but its pixels."""

    layout: str
    classes: list[str]
    image_size: int
    mean: PerChannel
    std: PerChannel
    fingerprint: str
    differences: list[str] = []  # from the official counts
    source: str = ""  # the copy that was decoded, relative to data_dir when inside it
    signatures: dict[str, str] = Field({}, alias="stamps")  # of the copies whose change makes this stale
    origins: Origins = Field(default_factory=Origins)
    white_level: int | None = None  # the 16-bit value that became 255. None without such images
    nearly_black: int = 0  # how many 16-bit images are nearly black on that scale
    pictures: list[int] | None = None  # rows with the same number show one picture. None: not compared
    groups: list[int] | None = None  # rows with the same number stay on one side of a split. None: no groups
    group_question: str = ""  # must be answered before the train split is divided
    leaks: list[tuple[str, str]] = []  # a test image, and a train image of the same picture
    contradictions: list[tuple[str, str]] = []  # two images of one picture, in different classes
    train_labels: list[int]
    test_labels: list[int]


@dataclass(frozen=True)
class Decoded:
    contents: Contents
    pixels: np.ndarray  # uint8 N×3×H×W, train before test
    path: Path | None  # the cache file


@contextmanager
def locked(folder: Path, kind: str) -> Iterator[None]:
    """One job prepares a dataset and the others wait. The system frees the lock of a job that dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f".{kind}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another job that is preparing the data in %s", folder)
        lock.acquire()
    try:
        for leftover in folder.glob(f".{kind}-*.part"):  # of a killed job
            leftover.unlink()
        yield
    finally:
        lock.release()


def write_cache(path: Path, contents: Contents, chunks: Iterable[np.ndarray]) -> None:
    header = contents.model_dump_json(by_alias=True).encode()
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(header + b" " * (-(len(header) + 1) % 4096) + b"\n")
        for chunk in chunks:
            file.write(chunk.data)


def read_cache(path: Path) -> Decoded | None:
    """Return None if the file is absent or damaged."""
    try:
        with path.open("rb") as file:
            contents = Contents.model_validate_json(file.readline(1 << 28))
            count, size = len(contents.train_labels) + len(contents.test_labels), contents.image_size
            pixels = np.frombuffer(_map_privately(file), np.uint8, offset=file.tell())
            return Decoded(contents, pixels.reshape(count, 3, size, size), path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        log.warning("Ignoring the cache %s: %s", path, getattr(error, "strerror", "it is truncated or damaged"))
        return None


def _map_privately(file: IO[bytes]) -> mmap.mmap:
    """Copy on write: a change to the pixels stays in this process."""
    if sys.platform == "linux":
        # Without this flag, which Python names from 3.13 on, Linux refuses a file larger than its memory.
        return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
