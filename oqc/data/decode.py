"""A listing -> pixels in the canonical order, with their fingerprint and statistics."""

import hashlib
import logging
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from oqc.data.cache import Contents, PerChannel
from oqc.data.images import decode_images
from oqc.data.listing import Listing, Sample, first_few
from oqc.data.subsets import set_aside
from oqc.errors import OQCError

log = logging.getLogger(__name__)

WORKERS_FROM = 4000  # fewer images do not repay starting them
_MAX_WORKERS = 8
_CHUNK_BYTES = 1 << 22
_LEAK_SHARE = 0.01  # of the test images; any large collection has a few duplicates


@contextmanager
def decoding(
    listing: Listing, size: int, test_share: float, scratch: Path | None
) -> Iterator[tuple[Contents, Iterator[np.ndarray]]]:
    """Yield what the dataset holds, and its pixels in chunks of n×3×size×size: train, then test.

    The order is known only once every image is, so the pixels wait in a temporary file under `scratch`.
    """
    if not listing.test:
        _check_splittable(listing)
    samples, classes = listing.train + listing.test, listing.classes
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[sample.label] for sample in samples])

    with tempfile.TemporaryFile(dir=scratch) as spool:
        keys = []
        for label, (pixels, digest) in zip(labels.tolist(), _decode_all(samples, size), strict=True):
            spool.write(pixels.data)
            keys.append(digest + label.to_bytes(4, "big"))

        order = np.array(sorted(range(len(keys)), key=keys.__getitem__))
        in_test = order >= len(listing.train) if listing.test else set_aside(labels[order], test_share, at_least=1)
        train, test = order[~in_test], order[in_test]
        _warn_of_leaks(samples, keys, train, test)
        splits = b"".join(hashlib.sha256(b"".join(keys[n] for n in split)).digest() for split in (train, test))
        mean, std = _statistics(_chunks(spool, np.sort(train), size))
        contents = Contents(
            layout=listing.layout,
            classes=classes,
            image_size=size,
            mean=mean,
            std=std,
            fingerprint=hashlib.sha256(splits).hexdigest()[:16],
            train_labels=labels[train].tolist(),
            test_labels=labels[test].tolist(),
        )
        yield contents, _chunks(spool, np.concatenate([train, test]), size)


def _decode_all(samples: list[Sample], size: int) -> Iterator[tuple[np.ndarray, bytes]]:
    # Processes, because with small images the time goes into Pillow's Python code.
    workers = min(cpu_count(), _MAX_WORKERS) if len(samples) >= WORKERS_FROM else 1
    parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    with tqdm(desc="Decoding", total=len(samples), unit=" images", leave=False, delay=1, disable=None) as bar:
        for decoded in parallel(delayed(decode_images)(batch, size) for batch in _batches(samples, size)):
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


def _check_splittable(listing: Listing) -> None:
    counts = Counter(sample.label for sample in listing.train)
    if alone := next((sample for sample in listing.train if counts[sample.label] == 1), None):
        raise OQCError(
            f"{alone.origin} is the only image of class {alone.label}, which needs one to train on and one "
            "to test on. Add images, or remove the class."
        )


def _warn_of_leaks(samples: list[Sample], keys: list[bytes], train: np.ndarray, test: np.ndarray) -> None:
    seen = {keys[n] for n in train}
    leaked = [samples[n].origin for n in test if keys[n] in seen]
    if len(leaked) > _LEAK_SHARE * len(test):
        log.warning(
            "%d of %d test images are also train images, which inflates accuracy: %s",
            len(leaked),
            len(test),
            first_few(leaked),
        )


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
