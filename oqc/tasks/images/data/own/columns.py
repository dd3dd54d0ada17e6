"""Which columns of a table hold the label and the split."""

import re
import unicodedata
from contextlib import suppress

from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.listing import first_few
from oqc.tasks.images.data.own.folders import folded
from oqc.tasks.images.data.own.names import key, says_test, says_train, words
from oqc.tasks.images.data.own.table import Table

_LABEL_WORDS = {"label", "labels", "class", "classes", "category", "target"}
_MOST_SPLITS = 5
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_NO_CLASS = "Unlabeled"  # a column of Roboflow's
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}


def split_column(table: Table, wanted: str | None) -> str | None:
    if wanted:
        return table.column(wanted)
    for name, cells in table.columns.items():
        typed = set(cells) - {""}
        values = set(map(loose, typed))
        is_split = any(map(says_train, typed)) and (any(map(says_test, typed)) or len(values) == 1)
        if _marks_a_split(name, cells):
            return name
        if (is_split or folded(name) == "split") and len(values) <= _MOST_SPLITS and folded(name) not in _LABEL_WORDS:
            return name
    return None


def parts_in(table: Table, split: str) -> list[str]:
    """The split of each row."""
    cells = table.columns[split]
    if _marks_a_split(split, cells):
        return ["train" if _FLAGS[plain(cell).lower()] == says_train(split) else "test" for cell in cells]
    return [loose(cell) for cell in cells]


def _marks_a_split(name: str, cells: list[str]) -> bool:
    """As fastai's `is_valid` does."""
    return words(name)[:1] == ["is"] and (says_train(name) or says_test(name)) and _are_flags(cells)


def _are_flags(cells: list[str]) -> bool:
    return all(plain(cell).lower() in _FLAGS for cell in set(cells))


def label_column(table: Table, wanted: str | None, split: str | None) -> str | None:
    """None where there is a column of 0 and 1 for each class."""
    columns = {name: cells for name, cells in table.columns.items() if name != split}
    if not columns:
        raise OQCError(f"{table.where} names images, but has no column of labels.")
    if wanted:
        if found := table.column(wanted):
            return found
        raise OQCError(
            f"{table.where} has no column {wanted}, which dataset.label_column names. {suggest(wanted, columns)}"
        )
    named = [name for name in columns if _LABEL_WORDS.intersection(words(name))]
    if flags := _one_hot(table, split):
        ones = {sum(_FLAGS[plain(cell).lower()] for cell in row) for row in set(zip(*flags.values(), strict=True))}
        # A class may be called target. Then it is still one of its row's.
        if ones == {1} or not any(folded(name) in _LABEL_WORDS for name in named):
            return None
    names = named or [name for name in columns if could_be_classes(columns[name])]
    # Numbers beside names say the same.
    if (named or len(columns) == 1) and names and all(same_classes(columns[names[0]], columns[name]) for name in names):
        column = min(names, key=lambda name: all(cell.isdecimal() for cell in columns[name] if cell))
        _check_one_class_each(table, column)
        return column
    names = names or list(columns)
    odd = [row for row, cells in enumerate(zip(*columns.values(), strict=True)) if not _are_flags(list(cells))]
    mend = f" If each is a class, mend line {table.lines[odd[0]]}: it holds more than 0 and 1." if odd else ""
    raise OQCError(
        f"Cannot tell which column of {table.where} holds the classes: {first_few(names, 10)}. "
        f"Name it, as in {key('label_column', names[0])}.{mend if 2 * len(odd) < len(table.ids) else ''}"
    )


def _check_one_class_each(table: Table, column: str) -> None:
    values = set(table.columns[column]) - {""}
    among_numbers = len(values) > 2 and sum(not plain(value).isdecimal() for value in values) == 1
    for value in sorted(values):
        parts = set(re.split(r"[\s,;|]+", value))
        faults = {
            "a measurement": _is_fraction(value),
            "several classes": len(parts) > 1 and parts <= values,
            "a missing label": _SPREADSHEET_ERROR.fullmatch(value) or (among_numbers and value.lower() in _GAPS),
        }
        if fault := next(filter(faults.get, faults), None):
            raise OQCError(
                f"{table.where}, line {table.lines[table.columns[column].index(value)]}: {value} looks like {fault}. "
                f"Give each image one class or none, or take each value for a class with {key('label_column', column)}."
            )


def labels_in(table: Table, column: str | None, split: str | None) -> list[str] | None:
    """Of each row, "" where it has none. None when the table lacks the column."""
    if column is not None:
        return [plain(cell) for cell in table.columns[name]] if (name := table.column(column)) else None
    if not (classes := _one_hot(table, split)):
        return None
    classes.pop(_NO_CLASS, None)
    labels = [""] * len(table.ids)
    for name, cells in classes.items():
        for row in (row for row, cell in enumerate(cells) if _FLAGS[plain(cell).lower()]):
            if labels[row]:
                raise OQCError(
                    f"{table.where}, line {table.lines[row]}: {table.ids[row]} is both {labels[row]} and {name}, and "
                    f"an image can have one class only. To learn one column, pass {key('label_column', name)}."
                )
            labels[row] = name
    return labels


def renamed(table: Table, main: Table, column: str) -> str:
    """What `table` calls `column` of `main`: a column that `main` lacks, with the same values."""
    values = set(main.columns[column])
    own = (name for name, cells in table.columns.items() if not main.column(name) and set(cells) == values)
    return next(own, column)


def possible_labels(table: Table) -> dict[str, list[str]]:
    """The columns that are named like labels, or else all. Under "", what a column for each class amounts to."""
    split = split_column(table, None)
    with suppress(OQCError):
        if labels := labels_in(table, None, split):
            return {"": labels}
    columns = {name: cells for name, cells in table.columns.items() if name != split}
    return {name: cells for name, cells in columns.items() if _LABEL_WORDS.intersection(words(name))} or columns


def _one_hot(table: Table, split: str | None) -> dict[str, list[str]]:
    """The columns of 0 and 1, if there are several and no other could hold the classes."""
    columns = {name: cells for name, cells in table.columns.items() if name != split}
    flags = {name: cells for name, cells in columns.items() if _are_flags(cells)}
    others = (cells for name, cells in columns.items() if name not in flags)
    return flags if len(flags) > 1 and not any(map(could_be_classes, others)) else {}


def plain(cell: str) -> str:
    """pandas writes whole numbers as 1.0 once a column has a gap, and NumPy as 1.0e+00."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", r"\1", unicodedata.normalize("NFC", " ".join(cell.split())))


def loose(cell: str) -> str:
    """Equal for what people type differently and mean alike."""
    return folded(plain(cell)).rstrip(".")


def could_be_classes(cells: list[str]) -> bool:
    """Captions and measurements cannot."""
    values = {plain(cell) for cell in set(cells) if cell}
    return 1 < len(values) <= len(cells) / 2 and not any(map(_is_fraction, values))


def _is_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", plain(cell)))


def same_classes(one: list[str], other: list[str]) -> bool:
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))
