"""A CSV file -> its columns, and the one of them that names images."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from posixpath import dirname, normpath
from typing import NamedTuple

from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.images import SUFFIXES
from oqc.tasks.images.data.listing import first_few
from oqc.tasks.images.data.own.folders import folded
from oqc.tasks.images.data.own.names import key, words

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 1000
_IMAGE_WORDS = {"id", "file", "filename", "fname", "filepath", "image", "img", "path", "name"}

Find = Callable[[str], list[str]]


class _Row(NamedTuple):
    line: int
    cells: list[str]


class ImageIndex:
    """Finds images as tables name them: by the end of the path, in any case, with or without the extension."""

    def __init__(self, images: list[str]) -> None:
        self._images: dict[str, list[str]] = {}
        self._folders: set[str] = set()
        for image in images:
            for ending in _endings(loosely(image)):
                self._images.setdefault(ending, []).append(image)
                self._folders.add(dirname(ending))

    def find(self, cell: str, folder: str = "") -> list[str]:
        """`folder` is where the table lies."""
        name = loosely(cell)
        if folder and (beside := self._images.get(normpath(loosely(f"{folder}/{cell}")))):
            return beside
        # A path may begin as it did on another machine. Once its folder is one of ours, the file must be there.
        ending = next(ending for ending in _endings(name) if dirname(ending) in self._folders)
        return self._images.get(ending, [])


def loosely(name: str) -> str:
    """Without the extension, and without the zeros that a spreadsheet takes from a number or adds to it."""
    name = folded(name).replace("\\", "/")
    name = name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
    return re.sub(r"(?<![^/])0*(\d+)(?:\.0+)?$", r"\1", name)


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


@dataclass(frozen=True, eq=False)
class Table:
    name: str  # in the tree
    where: str
    lines: list[int]  # of each row
    ids: list[str]  # the column that names images
    columns: dict[str, list[str]]  # the others. Without a header, their names are their numbers
    fault: str  # why it cannot be trusted. That matters only if it is used

    def column(self, name: str) -> str | None:
        return next((column for column in self.columns if folded(column) == folded(name)), None)


def read_table(name: str, where: str, content: bytes, index: ImageIndex, image_column: str | None) -> Table | None:
    """None unless it names some of the images."""
    find, faults = partial(index.find, folder=dirname(name)), []
    # Text in another encoding is read just far enough to see whether it is about the images.
    text = content.decode("utf-8-sig", errors="ignore").replace("\0", "")
    if text.encode() != content.removeprefix(codecs.BOM_UTF8):
        faults.append(f'{where} is not UTF-8 text. Save it as "CSV UTF-8".')

    # The right delimiter is the one that sets the names of images free.
    counts = {delimiter: _images_by_column(text, delimiter, find) for delimiter in _DELIMITERS}
    delimiter = max(counts, key=lambda each: (max(counts[each], default=0), len(counts[each])))
    if not (most := max(counts[delimiter], default=0)):
        return None
    best = counts[delimiter].index(most)
    rows, broken_at = _rows(text, delimiter, strict=True)
    if broken_at:
        faults.append(f"{where}, line {broken_at} has a stray quote. Remove it, or put the whole value in quotes.")
        rows, _ = _rows(text, delimiter)

    start = _first_row(rows, best, find)
    header = rows[start - 1].cells if start else [str(place + 1) for place in range(len(rows[0].cells))]
    if start > 1 and not header[best] and rows[start - 2].cells.count("") < header.count(""):
        header = rows[start - 2].cells  # the row below it holds units
    # Tables that were joined repeat their header, and a note below a table fills one cell.
    rows = [
        row for row in rows[start:] if row.cells != header and (sum(map(bool, row.cells)) > 1 or find(row.cells[best]))
    ]
    width = max(place for place, title in enumerate(header) if title) + 1
    if overlong := next((row.line for row in rows if any(row.cells[width:])), None):
        faults.append(f"{where}, line {overlong} has more cells than the header. Quote a value with {delimiter!r}.")

    # A column without a name holds row numbers, as pandas and R write them.
    titles = {place: title for place, title in enumerate(header) if title and not title.startswith("Unnamed: ")}
    columns = [[row.cells[place] for row in rows] for place in range(len(header))]
    candidates = {place: columns[place] for place, count in enumerate(counts[delimiter]) if 2 * count >= most}
    try:
        best = _image_column(where, titles, candidates, image_column)
    except OQCError as error:
        faults.append(str(error))
    others: dict[str, list[str]] = {}
    for place, title in titles.items():
        if place != best and any(columns[place]):
            others[f"{title} ({place + 1})" if title in others else title] = columns[place]
    return Table(name, where, [row.line for row in rows], columns[best], others, next(iter(faults), ""))


def _rows(
    text: str, delimiter: str, limit: int | None = None, *, strict: bool = False
) -> tuple[list[_Row], int | None]:
    """Those that are not blank, at one width. Also the line of a row that cannot be read, which ends them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows, line, broken_at = [], 1, None
    try:
        for cells in islice(reader, limit):
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        broken_at = line
    width = max((len(row.cells) for row in rows), default=0)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    return rows, broken_at


def _images_by_column(text: str, delimiter: str, find: Find) -> list[int]:
    rows, _ = _rows(text, delimiter, _SAMPLE_ROWS)
    columns = zip(*(row.cells for row in rows), strict=True)
    return [len({images[0] for cell in set(cells) if (images := find(cell))}) for cells in columns]


def _first_row(rows: list[_Row], place: int, find: Find) -> int:
    """Above it is the header, and above that anything. The image of the first rows may be missing."""
    start = next(n for n, row in enumerate(rows) if find(row.cells[place]))
    below = {(other, cell) for row in rows[start:][:_SAMPLE_ROWS] for other, cell in enumerate(row.cells) if cell}

    def is_like_the_rest(cells: list[str]) -> bool:
        recurs = any((other, cell) in below for other, cell in enumerate(cells) if other != place)
        return cells[place].lower().endswith(SUFFIXES) or (recurs and bool(re.search(r"\d|^$", cells[place])))

    while start and is_like_the_rest(rows[start - 1].cells):
        start -= 1
    return start


def _image_column(where: str, titles: dict[int, str], candidates: dict[int, list[str]], wanted: str | None) -> int:
    """Several may seem to name images: those of image and mask, or any numbers where files are named by numbers."""
    if wanted:
        if named := [
            place for place, title in titles.items() if folded(title) == folded(wanted) and place in candidates
        ]:
            return named[0]
        hint = suggest(wanted, [titles.get(place, "") for place in candidates])
        raise OQCError(f"{where} has no column {wanted} that names images, as dataset.image_column says. {hint}")
    places = list(candidates)
    for is_better in (
        lambda place: place in titles,
        lambda place: any(cell.lower().endswith(SUFFIXES) for cell in candidates[place]),
        lambda place: _IMAGE_WORDS.intersection(words(titles.get(place, ""))),
    ):
        places = list(filter(is_better, places)) or places
    if len({tuple(loosely(cell).rpartition("/")[2] for cell in candidates[place]) for place in places}) > 1:
        names = [titles.get(place, "") for place in places]
        raise OQCError(
            f"In {where}, each of {first_few(names)} could name the images. "
            f"Choose with {key('image_column', names[0])}."
        )
    return max(places, key=lambda place: sum(map(len, candidates[place])))  # a path says more than a name
