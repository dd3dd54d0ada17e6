"""Labels from tables, as Kaggle, Roboflow and Hugging Face have them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename, commonpath, dirname, splitext
from typing import NamedTuple

from oqc.config.dataset import DatasetSettings
from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.layouts.folders import sample_of
from oqc.tasks.images.data.listing import first_few
from oqc.tasks.images.data.own import columns
from oqc.tasks.images.data.own.folders import Folder, folded, matches
from oqc.tasks.images.data.own.names import choose_test, choose_train, key, says_split, says_test, says_train
from oqc.tasks.images.data.own.splits import Samples, Splits
from oqc.tasks.images.data.own.table import ImageIndex, Table, read_table
from oqc.tasks.images.data.trees import Tree, read_file

TABLE_SUFFIXES = (".csv", ".tsv")
_GUESSES = re.compile(r"submi|predict|^(sample|example)[-_ ]?(sub|solution|\.)")  # such a table's labels are made up
_NOTE_SHARE = 0.1


class Row(NamedTuple):
    image: str
    label: str
    part: str  # the split, as a column, the table's name or a folder has it
    table: Table
    line: int


def table_outside(keys: DatasetSettings) -> Path | None:
    if keys.path and keys.labels and keys.labels.startswith("../"):
        return Path(os.path.normpath(keys.path.absolute() / keys.labels))
    return None


class ByTable:
    def __init__(self, tree: Tree, images: list[str], names: list[str], keys: DatasetSettings) -> None:
        """`names` are the tree's other files."""
        self.tree, self.images, self.names, self.keys = tree, images, names, keys
        self.top = commonpath({dirname(image) for image in images})
        self.missing: list[str] = []

    @cached_property
    def index(self) -> ImageIndex:
        return ImageIndex(self.images)

    @cached_property
    def tables(self) -> list[Table]:
        """Those that name images."""
        tree, wanted, column = self.tree, self.keys.labels, self.keys.image_column
        if not wanted:
            found = []
            for name in self.names:
                if name.lower().endswith(TABLE_SUFFIXES) and not _GUESSES.search(basename(name).lower()):
                    with suppress(OQCError):  # too large or too broken to be about the images
                        found.append(read_table(name, tree.where(name), tree.read(name), self.index, column))
            return list(filter(None, found))

        if outside := table_outside(self.keys):
            files = [(outside.name, str(outside), read_file(str(outside)))]
        else:
            names = [name for name in self.names if matches(wanted, name)]
            names = names or [name for name in self.names if matches(wanted, basename(name))]
            files = [(name, tree.where(name), tree.read(name)) for name in names]
        if not files:
            known = [name for name in self.names if name.lower().endswith(TABLE_SUFFIXES)]
            hint = suggest(wanted, known[:20]) if known else ""
            raise OQCError(f"{key('labels', wanted)} names no file in {tree.path}. {hint}".strip())
        if tables := list(filter(None, (read_table(*file, self.index, column) for file in files))):
            return tables
        raise OQCError(f"{files[0][1]} is no CSV table with a column that names images, such as {self.images[0]}.")

    def read(self) -> Splits:
        labelled, column, split = self._labelled_tables()
        rows = [row for table, labels in labelled for row in self._rows(table, labels)]
        for part in filter(says_test, {row.part for row in rows}):
            if len({row.label for row in rows if row.part == part}) == 1:  # a placeholder, such as -1
                rows = [row for row in rows if row.part != part]
        if not rows:
            raise OQCError(f"{labelled[0][0].where} has no row with both an image and a label.")
        _check_spelling(rows)
        return self._splits(
            rows, f"column {column}" if column else "a column for each class", has_split_column=bool(split)
        )

    def labels_of(self, images: list[str]) -> Samples:
        """For a flat test folder beside class folders."""
        wanted, rows = set(images), []
        for table in self.tables:
            if any(wanted.intersection(self.index.find(cell, dirname(table.name))[:9]) for cell in table.ids):
                split = columns.split_column(table, self.keys.split_column)
                if not table.columns.keys() - {split}:
                    continue
                labels = columns.labels_in(table, columns.label_column(table, self.keys.label_column, split), split)
                if labels and len(set(labels)) > 1:
                    rows += [row for row in self._rows(table, labels) if row.image in wanted]
        return self._samples(rows)

    def divided(self, splits: Splits) -> Splits:
        """Class folders without a test split, parted as tables say, if those name both a train and a test split."""
        rows = []
        for table in self.tables:
            for cell, part, line in zip(table.ids, self._parts(table), table.lines, strict=True):
                if part and len(images := self._find(cell, table.name, part)) == 1 and images[0] in splits.train:
                    rows.append(Row(images[0], splits.train[images[0]].label, part, table, line))
        train, test = ({row.image for row in rows if says(row.part)} for says in (says_train, says_test))
        if not train or test <= train:  # test images that are not here may be numbered like the train images
            return splits
        if faults := [row.table.fault for row in rows if row.table.fault]:
            raise OQCError(faults[0])
        return self._splits(rows, splits.labels_from, has_split_column=True)._replace(missing=splits.missing)

    def _splits(self, rows: list[Row], labels_from: str, *, has_split_column: bool) -> Splits:
        test_from, test = self._test(rows)
        taken = set(test)
        train_from, train = self._train([row for row in rows if row not in taken], bool(test), has_split_column)
        used = list(dict.fromkeys(row.table.name for row in [*train, *test]))
        labels_from = f"{labels_from} ({first_few(used)})"
        return Splits(self._samples(train), self._samples(test), labels_from, train_from, test_from, self.missing, used)

    def _parts(self, table: Table) -> list[str]:
        """The split of each row, "" where neither a column nor the table's name tells it."""
        if split := columns.split_column(table, self.keys.split_column):
            return columns.parts_in(table, split)
        stem = splitext(basename(table.name))[0]
        return [stem if says_split(stem) else ""] * len(table.ids)

    def _labelled_tables(self) -> tuple[list[tuple[Table, list[str]]], str | None, str | None]:
        """With the columns of label and split, which the train images' table decides. A table may lack them."""
        keys = self.keys

        def weight(table: Table) -> tuple[bool, bool, int]:
            has_column = table.column(keys.label_column) if keys.label_column else table.columns
            return bool(has_column), any(map(says_train, table.name.split("/"))), len(table.ids)

        main = max(self.tables, key=weight)
        if main.fault:
            raise OQCError(main.fault)
        split = columns.split_column(main, keys.split_column)
        if keys.split_column and not split:
            raise OQCError(
                f"{main.where} has no column {keys.split_column}, which dataset.split_column names. "
                + suggest(keys.split_column, main.columns)
            )
        column = columns.label_column(main, keys.label_column, split)
        labelled = []
        for table in self.tables:
            its_column = column and (table.column(column) or columns.renamed(table, main, column))
            labels = columns.labels_in(table, its_column, columns.split_column(table, keys.split_column))
            # One label for all is a placeholder, unless each class has its own table.
            if labels and (table is main or len(set(labels)) > 1 or not any(map(says_test, table.name.split("/")))):
                labelled.append((table, labels))
        return labelled, column, split

    def _rows(self, table: Table, labels: list[str]) -> Iterator[Row]:
        if table.fault:
            raise OQCError(table.fault)
        find, part_of = cache(self._find), cache(_part_of_folder)
        for cell, label, part, line in zip(table.ids, labels, self._parts(table), table.lines, strict=True):
            if not label:
                continue
            images = find(cell, table.name, part) if cell else []
            if len(images) > 1:
                raise OQCError(
                    f"{table.where}, line {line}: {cell} could be {first_few(images)}. Write the paths into the table, "
                    f"or choose with {key('train', dirname(images[0]) or '.')}."
                )
            if images:
                yield Row(images[0], label, part or part_of(dirname(images[0]).removeprefix(self.top)), table, line)
            else:
                self.missing.append(f"{table.name}, line {line} names {cell or 'nothing'}, which is no image here")

    def _find(self, cell: str, table: str, part: str) -> list[str]:
        """Kaggle numbers the train and the test images alike, so an id may fit several."""
        images, folder = self.index.find(cell, dirname(table)), dirname(table)
        in_test = says_test(part) or any(map(says_test, folder.split("/")))
        named = self.keys.test if in_test else self.keys.train
        exact = cell.replace("\\", "/").rpartition("/")[2]
        for fits in (
            lambda image: named and _is_below(named, image),
            lambda image: image.startswith(f"{folder}/"),
            lambda image: folded(part) in folded(image).split("/"),
            lambda image: any(map(says_test, image.split("/")[:-1])) == in_test,
            lambda image: exact in (basename(image), splitext(basename(image))[0]),
            lambda image: dirname(image) == folder,
        ):
            if len(images) > 1:
                images = list(filter(fits, images)) or images
        return images

    def _test(self, rows: list[Row]) -> tuple[str, list[Row]]:
        if self.keys.test:
            return self.keys.test, self._named(rows, "test", self.keys.test)
        parts = {row.part for row in rows}
        chosen = None if all(map(says_test, parts)) else choose_test(parts, bool, str(self.tree.path))
        return chosen or "", [row for row in rows if row.part == chosen]

    def _train(self, rows: list[Row], has_test: bool, has_split_column: bool) -> tuple[str, list[Row]]:
        """Where no name says train, all of them train, such as the folders that a large download comes in."""
        if self.keys.train:
            return self.keys.train, self._named(rows, "train", self.keys.train)
        parts = sorted({row.part for row in rows})
        if named := [part for part in parts if says_train(part)]:
            chosen = [choose_train(named, str(self.tree.path))]
        else:
            chosen = [part for part in parts if not says_test(part)] or parts
        others = [part for part in parts if part and part not in named]
        if not has_test and others and len(parts) > 1 and (named or has_split_column):
            raise OQCError(
                f"The labelled images of {self.tree.path} are in {first_few([part or '.' for part in parts])}. Name "
                f"the test split, as in {key('test', others[-1])}, or have one set aside from all with "
                f"{key('train', '*')}."
            )
        wanted = set(chosen)
        return first_few([part or "." for part in chosen]), [row for row in rows if row.part in wanted]

    def _named(self, rows: list[Row], split: str, pattern: str) -> list[Row]:
        """By the name of a part, else by the folder."""
        found = [row for row in rows if matches(pattern, row.part)]
        if found := found or [row for row in rows if _is_below(pattern, row.image)]:
            return found
        parts = sorted({row.part for row in rows if row.part})[:20]
        hint = suggest(pattern, parts) if parts else ""
        raise OQCError(f"{key(split, pattern)} names no labelled images in {self.tree.path}. {hint}".strip())

    def _samples(self, rows: list[Row]) -> Samples:
        first: dict[str, Row] = {}
        for row in rows:
            if (earlier := first.setdefault(row.image, row)).label != row.label:
                choice = "" if earlier.table is row.table else f", or choose with {key('labels', row.table.name)}"
                raise OQCError(
                    f"{row.image} is {earlier.label} in {earlier.table.where}, line {earlier.line}, and {row.label} "
                    f"in {row.table.where}, line {row.line}. An image can have one class only: remove a row{choice}."
                )
        return {image: sample_of(self.tree, image, row.label) for image, row in first.items()}

    def rival_of(self, samples: Samples) -> tuple[Table, str] | None:
        """A table and a column that sort these images into other classes than their folders, where none agrees."""
        rivals, covered = [], set[str]()
        for table in self.tables:
            found = [self.index.find(cell, dirname(table.name)) for cell in table.ids]
            rows = {row: images[0] for row, images in enumerate(found) if len(images) == 1 and images[0] in samples}
            folders = [samples[image].label for image in rows.values()]
            for name, cells in columns.possible_labels(table).items():
                values = [cells[row] for row in rows]
                if len(set(folders)) > 1 and columns.same_classes(values, folders):
                    return None
                if columns.could_be_classes(values):
                    rivals.append((table, name))
                    covered.update(rows.values())
        # A table about a few of the images is a note, such as a list of doubtful ones.
        return rivals[0] if rivals and len(covered) >= _NOTE_SHARE * len(samples) else None


def _part_of_folder(folder: str) -> str:
    names = folder.strip("/").split("/")
    return next(filter(says_split, names), names[0])


def _is_below(pattern: str, image: str) -> bool:
    return bool(Folder.of([image]).glob(pattern))


def _check_spelling(rows: list[Row]) -> None:
    """Single letters are exempt, since a and A may well be two classes."""
    first: dict[str, Row] = {}
    for row in rows:
        earlier = first.setdefault(columns.loose(row.label), row)
        if earlier.label != row.label and (len(row.label) > 1 or not row.label.isalpha()):
            raise OQCError(
                f"{row.table.where}, line {row.line} has the class {row.label}, and {earlier.table.name}, line "
                f"{earlier.line} has {earlier.label}. Spell them alike, or give them distinct names."
            )
