"""The small text files that come with datasets, as any editor may have saved them."""

import codecs
from collections.abc import Iterator


def numbered_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        if stripped := line.strip():
            yield number, stripped
