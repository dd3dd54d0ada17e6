"""Reading one CSV file, and finding the images that it names."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from posixpath import basename, dirname, normpath, splitext

import pandas as pd

from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.images import SUFFIXES
from oqc.tasks.images.data.own.names import folded
from oqc.tasks.images.data.own.questions import answer, ask

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 1000

Find = Callable[[str], list[str]]


class ImageIndex:
    """Finds images as tables name them: by the end of the path, in any case, with or without the extension."""

    def __init__(self, images: list[str]) -> None:
        self._images: dict[str, list[str]] = {}
        self._folders: set[str] = set()
        for image in images:
            for ending in _endings(_comparable(image)):
                self._images.setdefault(ending, []).append(image)
                self._folders.add(dirname(ending))

    def find(self, cell: str, folder: str = "") -> list[str]:
        """`folder` is where the table lies."""
        if folder and (beside := self._images.get(normpath(_comparable(f"{folder}/{cell}")))):
            return beside
        # The start of a path may come from another machine. Once its folder is one of ours, the file must be there.
        ending = next(ending for ending in _endings(_comparable(cell)) if dirname(ending) in self._folders)
        return self._images.get(ending, [])


def _comparable(name: str) -> str:
    """The name without its extension, and without the zeros that a spreadsheet adds to a number or takes from it."""
    name = folded(name).replace("\\", "/")
    name = name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
    return re.sub(r"(?<![^/])0*(\d+)(?:\.0+)?$", r"\1", name)


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


@dataclass(frozen=True, eq=False)
class Table:
    name: str  # relative to dataset.path
    lines: list[int]  # the line number of each row
    ids: list[str]  # the column that names the images
    columns: dict[str, list[str]]  # the other columns. Without a header, their names are their numbers

    @property
    def stem(self) -> str:
        return splitext(basename(self.name))[0]

    def column(self, name: str) -> str | None:
        """This table's spelling of the name."""
        similar = (column for column in self.columns if folded(column) == folded(name))
        return name if name in self.columns else next(similar, None)


def read_table(name: str, content: bytes, find: Find, image_column: str | None) -> Table | None:
    """None if the file names none of the images."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise OQCError(f'{name} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    lines = text.split("\n")

    def rank(separator: str) -> tuple[int, int]:
        """The right separator is the one that sets the names of images apart."""
        rows = [[cell.strip(' "') for cell in line.split(separator)] for line in lines[:_SAMPLE_LINES]]
        return sum(any(map(find, row)) for row in rows), sum(len(row) > 1 for row in rows)

    separator = max(_SEPARATORS, key=rank)
    if not rank(separator)[0]:
        return None
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            names=range(max(line.count(separator) for line in lines) + 1),  # a title line has fewer cells
            dtype=str,
            na_filter=False,  # NA and None can be classes
            skip_blank_lines=False,  # so that rows keep their line numbers
            skipinitialspace=True,
            engine="python",  # the C parser lets a stray quote swallow rows
        )
    except pd.errors.ParserError as error:
        raise OQCError(f"{name} is not valid CSV: {error}. Look for a stray quote.") from error
    cleaned = ([" ".join(cell.split()) for cell in row] for row in frame.fillna("").to_numpy().tolist())
    return _with_header(name, {line: row for line, row in enumerate(cleaned, 1) if any(row)}, find, image_column)


def _with_header(name: str, rows: dict[int, list[str]], find: Find, image_column: str | None) -> Table | None:
    """The header is the last row above the data. Anything above the header is a title."""
    sample = list(rows.values())[:_SAMPLE_LINES]
    counts = [len({images[0] for cell in set(cells) if (images := find(cell))}) for cells in zip(*sample, strict=True)]
    if not any(counts):
        return None
    best = counts.index(max(counts))
    labels = {cell for row in sample if find(row[best]) for cell in row if cell}

    def is_data(row: list[str]) -> bool:
        """The first rows may name images that are missing."""
        is_numbered = re.search(r"\d", row[best]) and labels.intersection(row)
        return bool(find(row[best]) or row[best].lower().endswith(SUFFIXES) or is_numbered)

    start = next(place for place, row in enumerate(sample) if is_data(row))
    header = sample[start - 1] if start else [str(place + 1) for place in range(len(counts))]
    rows = {line: row for line, row in list(rows.items())[start:] if row != header}  # joined tables repeat the header
    unnamed = [place for place, title in enumerate(header) if place and not title]
    if line := next((line for line, row in rows.items() if any(row[place] for place in unnamed)), None):
        raise OQCError(
            f"{name}, line {line} has cells in a column without a name. The line directly above the data must name "
            "every column, and a value that contains the separator must be in quotes."
        )

    columns = [list(cells) for cells in zip(*rows.values(), strict=True)]
    # pandas and R write row numbers into a first column without a name.
    titles = {place: title for place, title in enumerate(header) if title and not title.startswith("Unnamed: ")}
    if len(set(titles.values())) < len(titles):
        raise OQCError(f"The header of {name} has the same name twice: {', '.join(titles.values())}. Rename a column.")
    places = [place for place, count in enumerate(counts) if 2 * count >= max(counts)]
    named = {titles[place]: columns[place] for place in places if place in titles}
    ids = _image_column(name, named, image_column) if named else columns[best]
    others = {title: columns[n] for n, title in titles.items() if columns[n] is not ids and any(columns[n])}
    return Table(name, list(rows), ids, others)


def _image_column(name: str, candidates: dict[str, list[str]], wanted: str | None) -> list[str]:
    """Several columns can name images: one of masks, or any column of numbers if the files are numbered."""
    if wanted:
        if title := next((title for title in candidates if folded(title) == folded(wanted)), None):
            return candidates[title]
        raise OQCError(f"{answer(image_column=wanted)} names no images in {name}. {suggest(wanted, candidates)}")
    files = {title: cells for title, cells in candidates.items() if any(c.lower().endswith(SUFFIXES) for c in cells)}
    candidates = files or candidates
    if len(candidates) > 1:
        answers = {answer(image_column=title): f"such as {cells[0]}" for title, cells in candidates.items()}
        raise ask(f"Several columns of {name} could name the images.", answers)
    return next(iter(candidates.values()))
