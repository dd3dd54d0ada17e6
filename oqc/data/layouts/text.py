"""The small text files that come with datasets, as any editor may have saved them."""

import codecs
import re
from collections.abc import Iterator

from oqc.data.images import SUFFIXES
from oqc.data.trees import Tree
from oqc.errors import OQCError


def numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        if stripped := line.strip():
            yield number, stripped


def read_annotations(tree: Tree, name: str, classes: set[str]) -> dict[str, str]:
    """Lower-case file name -> class. The columns after those two hold a box."""
    labels: dict[str, str] = {}
    for number, line in numbered_lines(tree.read(name)):
        fields = re.findall(r'[^\s,;"]+', line)
        if not fields or not fields[0].lower().endswith(SUFFIXES):
            continue  # a heading or comment; a garbled line shows as an image without one
        file, label = fields[0], "".join(fields[1:2])
        where = f"{tree.where(name)}, line {number}"
        if label not in classes:
            raise OQCError(f"{where}: {file} has class {label!r}, which has no train images. Restore the copy.")
        if labels.setdefault(file.lower(), label) != label:
            raise OQCError(f"{where}: {file} is given a second class. Restore the file.")
    return labels
