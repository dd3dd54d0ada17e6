"""CIFAR-100's two official forms: pickles (which torchvision unpacks) and rows of bytes."""

from collections.abc import Callable, Sequence
from functools import partial
from posixpath import basename

import numpy as np

from oqc.errors import OQCError
from oqc.tasks.files.trees import Tree
from oqc.tasks.images.data.catalog import CIFAR100, Official
from oqc.tasks.images.data.layouts.pickles import read_pickle
from oqc.tasks.images.data.listing import Listing, Sample

_IMAGE_BYTES = 3 * 32 * 32


def read_python(tree: Tree, official: Official) -> Listing | None:
    if official.kind != CIFAR100.kind or (root := _root(tree, "train", "test")) is None:
        return None
    names: Sequence[str] = official.names
    if f"{root}meta" in tree.names:
        stated = read_pickle(tree.read(f"{root}meta"), tree.where(f"{root}meta")).get("fine_label_names")
        if isinstance(stated, list):
            names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in stated]
    train, test = (_samples(tree, root + split, _pickled_rows, names) for split in ("train", "test"))
    return Listing("CIFAR pickles", train, test)


def read_binary(tree: Tree, official: Official) -> Listing | None:
    if official.kind != CIFAR100.kind or (root := _root(tree, "train.bin", "test.bin")) is None:
        return None
    names: Sequence[str] = official.names
    if f"{root}fine_label_names.txt" in tree.names:
        names = [line.strip() for line in tree.lines(f"{root}fine_label_names.txt") if line.strip()]
    train, test = (_samples(tree, root + split, _binary_rows, names) for split in ("train.bin", "test.bin"))
    return Listing("CIFAR binary", train, test)


def _root(tree: Tree, train: str, test: str) -> str | None:
    """The outermost folder with both files."""
    roots = [name.removesuffix(train) for name in tree.names if basename(name) == train]
    if not roots:
        return None
    root = min(roots, key=len)
    if root + test not in tree.names:
        raise OQCError(f"{tree.where(root + test)} is missing. Complete or delete this copy.")
    return root


def _pickled_rows(content: bytes, origin: str) -> tuple[np.ndarray, list[int]]:
    batch = read_pickle(content, origin)
    rows, labels = batch.get("data"), batch.get("fine_labels")
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if not (
        isinstance(rows, np.ndarray)
        and isinstance(labels, list)
        and (rows.dtype, rows.shape) == (np.uint8, (len(labels), _IMAGE_BYTES))
    ):
        raise OQCError(f"{origin} does not hold CIFAR-100's data and fine_labels. Replace this copy.")
    return rows, labels


def _binary_rows(content: bytes, origin: str) -> tuple[np.ndarray, list[int]]:
    width = 2 + _IMAGE_BYTES  # coarse label, fine label, pixels
    if len(content) % width:
        raise OQCError(f"{origin} is truncated: it does not hold whole rows of {width} bytes. Replace it.")
    rows = np.frombuffer(content, np.uint8).reshape(-1, width)
    return rows[:, 2:], rows[:, 1].tolist()


def _samples(
    tree: Tree, name: str, parse: Callable[[bytes, str], tuple[np.ndarray, list[int]]], names: Sequence[str]
) -> list[Sample]:
    origin = tree.where(name)
    rows, labels = parse(tree.read(name), origin)
    if not labels:
        raise OQCError(f"{origin} holds no images. Replace it.")
    images = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    samples = []
    for row, label in enumerate(labels):
        if not isinstance(label, int) or not 0 <= label < len(names):
            raise OQCError(f"{origin}, row {row}: {label!r} is not one of {len(names)} labels. Replace this copy.")
        samples.append(Sample(names[label], f"{origin}, row {row}", partial(images.__getitem__, row)))
    return samples
