"""A listing -> pixels in the canonical order, with their fingerprint and statistics."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError
from oqc.tasks.images.data.cache import Contents, PerChannel
from oqc.tasks.images.data.depth import FULL_RANGE, choose_white
from oqc.tasks.images.data.duplicates import number_pictures
from oqc.tasks.images.data.images import Traits, decode_images
from oqc.tasks.images.data.listing import Listing, Sample, printable
from oqc.tasks.images.data.subsets import set_aside, set_aside_groups

DEFAULT_TEST_SHARE = 0.2
MAX_DECODED_BYTES = 256 << 30  # enough for ImageNet at 224 px
_MAX_BYTES_IN_MEMORY = 4 << 30  # for a dataset that has no cache file
WORKERS_FROM = 4000  # with fewer images, starting worker processes takes longer than it saves
_MAX_WORKERS = 8
_PUBLIC_LEAK_SHARE = 0.01  # public datasets have a few duplicates, which everyone else keeps too
_CHUNK_BYTES = 1 << 22


@contextmanager
def decoding(
    listing: Listing, settings: ImageDataSettings, scratch: Path | None
) -> Iterator[tuple[Contents, Iterator[np.ndarray]]]:
    """Yield what the dataset holds, and its pixels in chunks of n×3×size×size: train, then test.

    The order depends on all the images, so the pixels wait in a temporary file under `scratch`.
    """
    samples, classes, size = listing.train + listing.test, listing.classes, settings.image_size
    check_decoded_size(len(samples), size, scratch)
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[sample.label] for sample in samples])

    with tempfile.TemporaryFile(dir=scratch) as spool:
        traits, white = _decode_into(spool, samples, settings)
        pictures = _pictures(samples, traits, size)
        groups = _groups(samples, pictures)
        keys = [image.digest + label.to_bytes(4, "big") for image, label in zip(traits, labels.tolist(), strict=True)]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        in_test, origins = order >= len(listing.train), listing.origins
        if not listing.test:
            share = settings.test_share or DEFAULT_TEST_SHARE
            if groups is None:
                in_test = set_aside(labels[order], share, pictures[order], at_least=1)
            else:
                in_test = set_aside_groups(labels[order], share, groups[order])
            _check_split(samples, labels, pictures, order[~in_test], order[in_test])
            amount = f"{100 * share:g}% of each class" + ("" if groups is None else ", as near as whole groups allow,")
            origins = replace(origins, split=f"{amount} is set aside for the test")
        train, test = order[~in_test], order[in_test]
        rows = np.concatenate([train, test])
        splits = b"".join(hashlib.sha256(b"".join(keys[n] for n in split)).digest() for split in (train, test))
        mean, std = _statistics(_chunks(spool, np.sort(train), size))
        leaks = _leaks(samples, pictures, train, test)
        contents = Contents(
            layout=listing.layout,
            classes=classes,
            image_size=size,
            mean=mean,
            std=std,
            fingerprint=hashlib.sha256(splits).hexdigest()[:16],
            origins=origins,
            white_level=white,
            nearly_black=sum(image.levels.is_dark(white) for image in traits if white and image.levels),
            groups=None if groups is None else groups[rows].tolist(),
            group_question=listing.group_question,
            train_labels=labels[train].tolist(),
            test_labels=labels[test].tolist(),
        )
        if settings.kind == "folder" or len(leaks) > _PUBLIC_LEAK_SHARE * len(test):
            contents.pictures, contents.leaks = pictures[rows].tolist(), leaks
            contents.contradictions = _contradictions(samples, labels, pictures)
        yield contents, _chunks(spool, rows, size)


def check_decoded_size(count: int, size: int, scratch: Path | None) -> None:
    needed, limit = count * 3 * size * size, MAX_DECODED_BYTES if scratch else _MAX_BYTES_IN_MEMORY
    cause = f"{count:,} images at dataset.image_size={size} take {needed / 2**30:,.1f} GiB when decoded"
    if needed > limit:
        raise OQCError(f"{cause}, and the limit is {limit >> 30} GiB. Choose a smaller size.")
    if scratch and 2 * needed > (free := shutil.disk_usage(scratch).free):
        raise OQCError(
            f"{cause}. Decoding needs twice that, and {scratch} has {free / 2**30:,.1f} GiB free. "
            "Choose a smaller size, or set OQC_CACHE_DIR to another folder."
        )


def _groups(samples: list[Sample], pictures: np.ndarray) -> np.ndarray | None:
    """A number for each image's group. Groups that share a copy of a picture count as one."""
    if not any(sample.group for sample in samples):
        return None
    names = ([b"group " + sample.group.encode()] if sample.group else [] for sample in samples)
    return number_pictures([[b"%d" % picture, *name] for picture, name in zip(pictures, names, strict=True)])


def _decode_into(
    spool: IO[bytes], samples: list[Sample], settings: ImageDataSettings
) -> tuple[list[Traits], int | None]:
    """Also return the white level. It depends on all the images, so 16-bit images may be decoded twice."""
    size, assumed, traits = settings.image_size, settings.white_level or FULL_RANGE, []
    for pixels, image in _decode_all(samples, size, assumed):
        spool.write(pixels.data)
        traits.append(image)
    deep = {row: image.levels for row, image in enumerate(traits) if image.levels}
    if not deep:
        return traits, None
    white = settings.white_level or choose_white({samples[row].origin: levels for row, levels in deep.items()})
    if white != assumed:
        for row, (pixels, image) in zip(deep, _decode_all([samples[row] for row in deep], size, white), strict=True):
            spool.seek(row * pixels.nbytes)
            spool.write(pixels.data)
            traits[row] = image
    return traits, white


def _pictures(samples: list[Sample], traits: list[Traits], size: int) -> np.ndarray:
    """A large JPEG is decoded in full only where a file of another format, with the same sides, could be its copy."""
    marks = [image.marks for image in traits]
    sides = {image.sides for image in traits if not image.reduced}
    rows = [row for row, image in enumerate(traits) if image.reduced and image.sides in sides]
    in_full = _decode_all([samples[row] for row in rows], size, FULL_RANGE, reduce=False)
    for row, (_, image) in zip(rows, in_full, strict=True):
        marks[row] = image.marks
    return number_pictures(marks)


def _decode_all(
    samples: list[Sample], size: int, white: int, *, reduce: bool = True
) -> Iterator[tuple[np.ndarray, Traits]]:
    # Processes, because with small images the time goes into Pillow's Python code.
    workers = min(cpu_count(), _MAX_WORKERS) if len(samples) >= WORKERS_FROM else 1
    parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    tasks = (delayed(decode_images)(batch, size, white, reduce) for batch in _batches(samples, size))
    with tqdm(desc="Decoding", total=len(samples), unit=" images", leave=False, delay=1, disable=None) as bar:
        for decoded in parallel(tasks):
            yield from decoded
            bar.update(len(decoded))


def _batches(samples: list[Sample], size: int) -> Iterator[list[tuple[bytes | np.ndarray, str]]]:
    batch, weight = [], 0
    for sample in samples:
        content = sample.read()
        batch.append((content, sample.origin))
        weight += len(content) + 3 * size * size
        if weight >= _CHUNK_BYTES:
            yield batch
            batch, weight = [], 0
    yield batch


def _check_split(
    samples: list[Sample], labels: np.ndarray, pictures: np.ndarray, train: np.ndarray, test: np.ndarray
) -> None:
    short = np.flatnonzero(~np.isin(labels, np.intersect1d(labels[train], labels[test])))
    if not short.size:
        return
    sample = samples[short[0]]
    if sample.group:
        raise OQCError(
            f"The class {sample.label} cannot be divided into train and test without dividing a group, such as "
            f"{sample.group}. Add images from another group, or remove the class."
        )
    cause = f"{sample.origin} is the only image of class {sample.label}"
    for row in short[labels[short] == labels[short[0]]]:
        if (copies := np.flatnonzero(pictures == pictures[row])).size > 1:
            cause = f"{samples[copies[0]].origin} and {samples[copies[-1]].origin} are one picture"
            break
    raise OQCError(
        f"{cause}, and class {sample.label} needs two pictures of its own: one to train on and one to test on. "
        "Add images, or remove the class."
    )


def _leaks(samples: list[Sample], pictures: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[tuple[str, str]]:
    trained = dict(zip(pictures[train].tolist(), train.tolist(), strict=True))
    rows = np.sort(test[np.isin(pictures[test], pictures[train])])
    return [(printable(samples[row].origin), printable(samples[trained[pictures[row]]].origin)) for row in rows]


def _contradictions(samples: list[Sample], labels: np.ndarray, pictures: np.ndarray) -> list[tuple[str, str]]:
    def named(row: int) -> str:
        return f"{printable(samples[row].origin)} ({samples[row].label})"

    return [(named(pictures[row]), named(row)) for row in np.flatnonzero(labels != labels[pictures]).tolist()]


def _chunks(spool: IO[bytes], rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    image_bytes = 3 * size * size
    step = max(1, _CHUNK_BYTES // image_bytes)
    for start in range(0, len(rows), step):
        images = []
        for row in rows[start : start + step].tolist():
            spool.seek(row * image_bytes)
            images.append(spool.read(image_bytes))
        yield np.frombuffer(b"".join(images), np.uint8).reshape(-1, 3, size, size)


def _statistics(chunks: Iterator[np.ndarray]) -> tuple[PerChannel, PerChannel]:
    """Mean and standard deviation of each channel. The sums are integers, so every machine agrees."""
    count, sums, squares = 0, np.zeros(3, np.uint64), np.zeros(3, np.uint64)
    for chunk in chunks:
        count += chunk.size // 3
        sums += chunk.sum(axis=(0, 2, 3), dtype=np.uint64)
        squares += np.square(chunk, dtype=np.uint16).sum(axis=(0, 2, 3), dtype=np.uint64)

    def mean(channel: int) -> float:
        return int(sums[channel]) / (255 * count)

    def std(channel: int) -> float:
        spread = math.sqrt(count * int(squares[channel]) - int(sums[channel]) ** 2) / (255 * count)
        return spread or 1.0  # images are divided by it, and a channel may be constant

    return (mean(0), mean(1), mean(2)), (std(0), std(1), std(2))
