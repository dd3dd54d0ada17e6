"""Labels from tables, as Kaggle, Roboflow and Hugging Face provide them."""

from collections.abc import Iterator
from posixpath import commonpath, dirname
from typing import NamedTuple

from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError, first_few, suggest
from oqc.tasks.files.trees import Tree
from oqc.tasks.images.data.layouts.folders import sample_of
from oqc.tasks.images.data.own import columns, names
from oqc.tasks.images.data.own.names import CLASS, NONE, TEST, TRAIN, folded
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.splits import Samples, Splits, choose_test
from oqc.tasks.images.data.own.table import Table
from oqc.tasks.images.data.own.tables import Tables


class _Row(NamedTuple):
    image: str
    label: str
    split: str  # "" if nothing says which
    table: Table
    line: int


def read_tables(tree: Tree, all_tables: Tables, keys: ImageDataSettings) -> Splits:
    tables = all_tables.chosen()
    main = max(tables, key=lambda table: (bool(table.columns), names.resembles_train(table.name), len(table.ids)))
    label_columns = columns.label_columns(main, keys)
    rows, missing = list[_Row](), list[str]()
    for table in tables:
        labels = [CLASS] * len(table.ids) if CLASS in label_columns else columns.labels_in(table, main, label_columns)
        rows += _rows(table, labels, all_tables, missing)
    for split in {row.split for row in rows if folded(row.split) in TEST and row.split != row.label}:
        if len({row.label for row in rows if row.split == split}) == 1:  # a placeholder, such as -1
            rows = [row for row in rows if row.split != split]

    splits = {row.split: row.split for row in rows}
    test_from = keys.test or (choose_test(splits, bool) if len(splits) > 1 else "")
    test = _select(rows, "test", test_from) if test_from not in ("", NONE) else []
    taken = set(test)
    rest = [row for row in rows if row not in taken]
    train_from = keys.train or _find_train({row.split for row in rest}, has_test=bool(keys.test))
    train = rest if train_from == "*" else _select(rest, "train", train_from)

    used = [table.name for table in tables]
    source = "the names of folders" if CLASS in label_columns else f"column {first_few(list(label_columns))}"
    spellings = {names.plain(row.label): row.label for row in reversed(rows)}  # 1 and 1.0 are one class

    def samples(chosen: list[_Row]) -> Samples:
        _check_one_label_each(chosen)
        return {row.image: sample_of(tree, row.image, spellings[names.plain(row.label)]) for row in chosen}

    return Splits(samples(train), samples(test), f"{source} ({first_few(used)})", train_from, test_from, missing, used)


def _rows(table: Table, labels: list[str], tables: Tables, missing: list[str]) -> Iterator[_Row]:
    """The labelled rows. Those without an image are added to `missing`."""
    top = commonpath({dirname(image) for image in tables.images})
    splits, found = columns.splits_in(table, tables.keys), tables.found[table]
    own_name = table.stem if len(tables.chosen()) > 1 else ""  # each of several tables may be a split
    for cell, images, label, split, line in zip(table.ids, found, labels, splits, table.lines, strict=True):
        if label and len(images) > 1:
            key = "test" if names.resembles_test(split or table.stem) else "train"
            answers = {answer(**{key: dirname(image) or "."}): f"it means {image}" for image in images[:10]}
            raise ask(f"{table.name}, line {line}: {cell} could be several images.", answers)
        if label and not images:
            missing.append(f"{table.name}, line {line} names {cell or 'nothing'}, and there is no such image")
        elif label:
            folders = names.parts_of(dirname(images[0]).removeprefix(top)) or [""]
            in_folder = next(
                (each for each in folders if names.resembles_train(each) or names.resembles_test(each)), ""
            )
            label = folders[len(folders) > 1 and names.is_split(folders[0])] if label == CLASS else label
            yield _Row(images[0], label, split or in_folder or own_name, table, line)


def _find_train(splits: set[str], *, has_test: bool) -> str:
    """The value of dataset.train, given the splits that remain beside the test split."""
    named = [split for split in splits if folded(split) in TRAIN]
    if len(named) == 1 and (has_test or all(map(names.is_split, splits))):
        return named[0]
    if len(splits) < 2 or (has_test and not any(map(names.resembles_train, splits))):
        return "*"
    parts = sorted(filter(None, splits), key=lambda split: (not names.resembles_train(split), split))
    answers = {answer(train=part): "train only on these images" for part in parts[:5]}
    if not has_test:
        answers |= {answer(train="*", test=part): f"test on {part}, and train on the rest" for part in parts[-5:]}
    answers[answer(train="*")] = "use all the parts"
    raise ask(f"The labelled images are divided into parts, such as {first_few(parts)}.", answers)


def _select(rows: list[_Row], key: str, pattern: str) -> list[_Row]:
    """The pattern names a split or a table, or else a folder."""
    found = [row for row in rows if names.matches(pattern, row.split)]
    found = found or [row for row in rows if names.matches(pattern, row.table.stem)]
    if found := found or [row for row in rows if names.is_below(pattern, row.image)]:
        return found
    known = sorted({row.split or dirname(row.image) for row in rows})[:20]
    raise OQCError(f"{answer(**{key: pattern})} names no labelled images. {suggest(pattern, known)}")


def _check_one_label_each(rows: list[_Row]) -> None:
    first: dict[str, _Row] = {}
    for row in rows:
        if names.plain((other := first.setdefault(row.image, row)).label) != names.plain(row.label):
            raise OQCError(
                f"{row.image} is {other.label} in {other.table.name}, line {other.line}, and {row.label} in "
                f"{row.table.name}, line {row.line}. An image can have only one class, so remove one of the rows."
            )
