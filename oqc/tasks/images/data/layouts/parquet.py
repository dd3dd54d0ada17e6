"""Parquet files as Hugging Face stores image datasets."""

import json
import re
from collections.abc import Sequence
from functools import partial
from posixpath import basename, dirname

from oqc.errors import OQCError
from oqc.tasks.files.trees import MAX_FILE_BYTES, Tree
from oqc.tasks.images.data.catalog import Official
from oqc.tasks.images.data.listing import Listing, Sample


def read_parquet(tree: Tree, official: Official) -> Listing | None:
    def read(split: str) -> list[Sample]:
        return [sample for name in _shards(tree, split) for sample in _samples(tree, name, official)]

    if not (train := read("train")):
        return None
    if not (test := next(filter(None, map(read, official.test_names)), None)):
        raise OQCError(
            f"{tree.path} has parquet files of train, but none of {official.test_names[0]}. "
            "Complete or delete this copy."
        )
    return Listing("parquet", train, test)


def _shards(tree: Tree, split: str) -> list[str]:
    """`train-00000-of-00002.parquet` and its siblings, or `train/0000.parquet` and its."""
    named = [
        name
        for name in tree.names
        if name.lower().endswith(".parquet")
        and (split in re.findall("[a-z]+", basename(name).lower()) or basename(dirname(name)) == split)
    ]
    # The hub's cache can hold the same files once for each revision.
    return [name for name in named if dirname(name) == dirname(named[0])]


def _samples(tree: Tree, name: str, official: Official) -> list[Sample]:
    import pyarrow as pa  # slow to import, and most copies do without
    import pyarrow.parquet as pq

    origin, (image_column, label_column) = tree.where(name), official.columns
    try:
        file = pq.ParquetFile(pa.BufferReader(tree.read(name)))
        if not set(official.columns) <= set(file.schema_arrow.names):
            return []  # of another dataset
        if sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)) > MAX_FILE_BYTES:
            raise OQCError(f"{origin} unpacks to more than {MAX_FILE_BYTES >> 30} GiB. Use smaller shards.")
        table = file.read(columns=list(official.columns))
        images, labels = table[image_column].to_pylist(), table[label_column].to_pylist()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise OQCError(f"{origin} is truncated, or is not parquet. Replace or delete it.") from error
    if not labels:
        raise OQCError(f"{origin} holds no images. Replace it.")

    names = _class_names(file.schema_arrow.metadata, label_column) or official.names
    samples = []
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        content = image.get("bytes") if isinstance(image, dict) else image
        if isinstance(label, int) and label >= 0:
            label = str(label) if not names else names[label] if label < len(names) else None
        if not isinstance(content, bytes) or not isinstance(label, str):
            raise OQCError(f"{origin}, row {row} lacks an image or a valid label. Replace this copy.")
        samples.append(Sample(official.aliases.get(label, label), f"{origin}, row {row}", partial(bytes, content)))
    return samples


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> Sequence[str]:
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[column]["names"]]
    except (KeyError, TypeError, ValueError):
        return ()
