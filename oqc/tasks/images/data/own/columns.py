"""Which columns of a table hold the labels and the split."""

import re
from collections.abc import Sequence

from oqc.config.dataset import ImageDataSettings, each_of
from oqc.errors import OQCError, first_few, suggest
from oqc.tasks.images.data.own.names import CLASS, TRAIN, comparable, folded, is_split, plain
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.table import Table

_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_ROBOFLOW_NO_CLASS = "Unlabeled"


def examples(cells: Sequence[str]) -> str:
    values = sorted(set(cells) - {""})
    return f"{len(values):,} values: {first_few(values)}"


def _split_column(table: Table, keys: ImageDataSettings) -> str | None:
    """By convention, the column that is called `split`, or that holds only names such as train and test."""
    if keys.split_column:
        return table.column(keys.split_column)
    only_splits = (name for name, cells in table.columns.items() if all(is_split(comparable(c)) for c in set(cells)))
    return table.column("split") or next(only_splits, None)


def splits_in(table: Table, keys: ImageDataSettings) -> list[str]:
    """The split of each row, or "" if neither a column nor a name such as `train.csv` gives it."""
    if not (column := _split_column(table, keys)):
        return [table.stem if is_split(table.stem) else ""] * len(table.ids)
    cells, flagged = table.columns[column], folded(column).removeprefix("is_")
    if is_split(flagged) and _are_flags(cells):  # as in fastai's is_valid
        return ["train" if _FLAGS[comparable(cell)] == (flagged in TRAIN) else "test" for cell in cells]
    return [comparable(cell) for cell in cells]


def label_columns(table: Table, keys: ImageDataSettings) -> tuple[str, ...]:
    """One column of class names, several columns of 0 and 1, or CLASS if the folders give the labels."""
    wanted = each_of(keys.label_column)
    for name in (*wanted, *each_of(keys.split_column)):
        if name != CLASS and not table.column(name):
            raise OQCError(f"{table.name} has no column {name}. {suggest(name, table.columns)}")
    if wanted:
        return wanted
    taken = (_split_column(table, keys), table.column(keys.group_column or ""))
    if not (names := [name for name in table.columns if name not in taken]):
        raise ask(f"{table.name} has no column of labels.", {answer(label_column=CLASS): "the folders are the classes"})
    if column := (names[0] if len(names) == 1 else table.column("label")):
        _check_values(table, column)
        return (column,)
    flags = [name for name in names if _are_flags(table.columns[name])]
    if flags == names:
        return tuple(flags)
    answers = {answer(label_column=name): examples(table.columns[name]) for name in names[:30]}
    if len(flags) > 1:
        answers[answer(label_column=flags)] = "each of these columns of 0 and 1 is a class"
    raise ask(f"Several columns of {table.name} could hold the classes.", answers)


def labels_in(table: Table, main: Table, names: tuple[str, ...]) -> list[str]:
    """The label of each row, or "" where a row has none. `main` is the table of the train split."""
    found = {column: table.columns[column] for name in names if (column := table.column(name))}
    if not found and (other := next((name for name in table.columns if not main.column(name)), None)):
        problem = f"{table.name} has no column {names[0]}. If its column {other} holds true labels, rename it."
        raise ask(problem, {answer(labels=main.name): f"do not read {table.name}"})
    if not found or len(names) == 1:  # Kaggle's test.csv has no labels
        return next(iter(found.values()), [""] * len(table.ids))
    labels = []
    for line, *cells in zip(table.lines, *found.values(), strict=True):
        marked = [name for name, cell in zip(found, cells, strict=True) if _FLAGS.get(comparable(cell), True)]
        # A row of zeros may be a class that has no column, such as "healthy".
        if any(cells) and (len(marked) != 1 or not _are_flags(cells)):
            raise ask(
                f"{table.name}, line {line} marks {' and '.join(marked) or 'no class'}, but each image needs a 1 in "
                "exactly one column. Fix the table, or learn a single column.",
                {answer(label_column=name): examples(found[name]) for name in list(found)[:30]},
            )
        labels.append(marked[0] if marked and marked[0] != _ROBOFLOW_NO_CLASS else "")
    return labels


def _are_flags(cells: Sequence[str]) -> bool:
    return all(comparable(cell) in _FLAGS for cell in set(cells))


def _check_values(table: Table, column: str) -> None:
    values = set(table.columns[column]) - {""}
    is_only_text = len(values) > 2 and sum(not plain(value).isdecimal() for value in values) == 1
    for value in sorted(values):
        words = set(re.split(r"[\s,;|]+", value))
        faults = {
            "a measurement": re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", plain(value)),
            "several classes": len(words) > 1 and words <= values,
            "a missing label": re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", value)
            or (is_only_text and value.lower() in ("na", "n/a", "nan", "null", "none", "-", "?")),
        }
        if fault := next(filter(faults.get, faults), None):
            raise ask(
                f"{table.name}, line {table.lines[table.columns[column].index(value)]}: {value} looks like {fault}. "
                "Give each image one class or an empty cell, unless the table is right as it is.",
                {answer(label_column=column): "every value in this column is a class"},
            )
