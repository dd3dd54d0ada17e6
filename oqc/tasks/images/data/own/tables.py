"""Finding the tables that lie among the user's images, and choosing those that give the labels."""

import re
from collections.abc import Callable, Collection
from functools import cached_property, partial
from posixpath import basename, dirname, splitext

from oqc.config.dataset import ImageDataSettings, each_of
from oqc.errors import OQCError, first_few, suggest
from oqc.tasks.files.trees import Tree, read_file
from oqc.tasks.images.data.own.columns import splits_in
from oqc.tasks.images.data.own.names import folded, is_below, is_split, matches, resembles_test
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.table import ImageIndex, Table, read_table

_KAGGLE_SUBMISSION = "sample_submission.csv"  # its labels are placeholders
_IN_A_SPLIT_FOLDER = ("_classes", "metadata", "labels")
_CSV = (".csv", ".tsv")


class Tables:
    def __init__(self, tree: Tree, images: list[str], other_files: list[str], keys: ImageDataSettings) -> None:
        self.images, self.keys = images, keys
        self.found: dict[Table, list[list[str]]] = {}  # for each row, the images that it could mean
        self.unread: dict[str, str] = {}  # files that may hold labels, and why they cannot be read
        files = {name: partial(tree.read, name) for name in other_files}
        files |= {name: partial(read_file, str(path)) for name, path in keys.tables_outside.items()}
        self._named = [name for pattern in each_of(keys.labels) for name in _matching(pattern, files)]
        for name, read in files.items():
            try:
                if name in self._named or folded(basename(name)) != _KAGGLE_SUBMISSION:
                    self._add(name, read)
            except OQCError as error:
                if name in self._named:
                    raise
                self.unread[name] = str(error)
        self.candidates = [table for table in self.found if table.name in self._named or not self._named]

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self.images)

    def _add(self, name: str, read: Callable[[], bytes]) -> None:
        """Any file that could label many of the images is read or asked about, whatever it is called."""
        many, suffix = min(len(self.images) / 2, 1000), splitext(name)[1].lower()
        may_hold_labels = suffix in (".xlsx", ".xls", ".ods", ".parquet")
        if suffix in _CSV or (name in self._named and not may_hold_labels):
            find = partial(self._index.find, folder=dirname(name))
            if table := read_table(name, content := read(), find, self.keys.image_column):
                self.found[table] = list(map(partial(self._find, table), table.ids, splits_in(table, self.keys)))
            elif name in self._named or len(content.splitlines()) > many:
                raise OQCError(f"{name} is not a UTF-8 table with a column of image names, such as {self.images[0]}.")
        elif suffix in (".txt", ".json", ".jsonl"):
            words = set(re.findall(r"""[^\s,;:"'\[\]{}]+""", read().decode(errors="replace")))
            may_hold_labels = len(words) > many and sum(bool(self._index.find(word)) for word in words) > many
        if may_hold_labels:
            raise OQCError(f"{name} may hold labels, but only CSV tables can be read. Save it as CSV.")

    def _find(self, table: Table, cell: str, split: str) -> list[str]:
        """An id can fit several images, because Kaggle numbers the train and the test images alike."""
        folder, file = dirname(table.name), basename(cell.replace("\\", "/"))
        split = split or table.stem
        pattern = self.keys.test if resembles_test(split) else self.keys.train
        images = self._index.find(cell, folder)
        for fits in (
            lambda image: pattern and is_below(pattern, image),
            lambda image: image.startswith(f"{folder}/"),
            lambda image: folded(split) in folded(image).split("/"),
            lambda image: file in (basename(image), splitext(basename(image))[0]),
        ):
            if len(images) > 1:
                images = list(filter(fits, images)) or images
        return images

    def chosen(self) -> list[Table]:
        """Without dataset.labels, that is the only table, or one table with a conventional name for each split."""
        tables, faults = self.candidates, list(self.unread.values())[:1]
        if not tables:
            raise OQCError(faults[0] if faults else "No table names the images. Name one with dataset.labels.")
        splits = [basename(dirname(each.name)) if each.stem in _IN_A_SPLIT_FOLDER else each.stem for each in tables]
        if self._named or (not faults and len(tables) in (1, len(set(filter(is_split, splits))))):
            return tables
        names = first_few([table.name for table in tables] + [*self.unread])
        raise ask(" ".join([*faults, f"It is not clear which of {names} hold the true labels."]), self.answers())

    def answers(self) -> dict[str, str]:
        tables = sorted(self.candidates, key=lambda table: -len(table.ids))
        answers = {answer(labels=each.name): f"read only this table ({len(each.ids):,} rows)" for each in tables[:10]}
        if len(tables) > 1:
            answers[answer(labels=[table.name for table in tables])] = "read them all; none of them holds predictions"
        return answers


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    found = [name for name in names if matches(pattern, name)]
    if found := found or [name for name in names if matches(pattern, basename(name))]:
        return found
    known = [name for name in names if name.lower().endswith(_CSV)][:20]
    raise OQCError(f"{answer(labels=pattern)} names no file. {suggest(pattern, known) if known else ''}".strip())
