"""A tree of the user's -> a listing, by its folders or by its tables. What could be either is refused."""

from collections import Counter
from posixpath import splitext

from oqc.config.dataset import DatasetSettings
from oqc.errors import OQCError
from oqc.tasks.images.data.images import SUFFIXES
from oqc.tasks.images.data.layouts.folders import image_names
from oqc.tasks.images.data.listing import Listing, Origins, first_few, printable
from oqc.tasks.images.data.own.by_folder import ByFolder
from oqc.tasks.images.data.own.by_table import TABLE_SUFFIXES, ByTable
from oqc.tasks.images.data.own.folders import Folder, outermost_apart
from oqc.tasks.images.data.own.names import CLASS, key, says_batch
from oqc.tasks.images.data.own.splits import Splits, check
from oqc.tasks.images.data.own.structure import NoClassFolders
from oqc.tasks.images.data.trees import Tree

_MAY_HOLD_LABELS = (*TABLE_SUFFIXES, ".txt", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".parquet")


def read_own(tree: Tree, keys: DatasetSettings) -> Listing:
    every_image = image_names(tree)
    if not every_image:
        raise OQCError(f"{tree.path} holds no images ({' '.join(SUFFIXES)}). Check dataset.path.")
    doubled = _unpacked_twice(tree, every_image)
    images = [name for name in every_image if not name.startswith(doubled)]
    others = sorted(set(tree.names).difference(every_image))
    tables = ByTable(tree, images, [name for name in others if not name.startswith(doubled)], keys)
    layout, splits = _folders_or_tables(ByFolder(tree, images, keys, tables.labels_of), tables, keys)

    check(splits, tree, allow_partial=keys.allow_partial)

    unused = outermost_apart(every_image, [*splits.train, *splits.test])
    left_out = [first_few(list(dict.fromkeys(splits.missing)))] if splits.missing else []
    if unused:
        places = [name if name.lower().endswith(SUFFIXES) else f"{name}/ ({count:,})" for name, count in unused.items()]
        left_out.append(f"{unused.total():,} images without a label or in neither split: {first_few(places, 5)}")
    skipped = sorted(set(others).difference(splits.tables))
    kinds = first_few([kind or "no extension" for kind, _ in Counter(splitext(n)[1] for n in skipped).most_common()], 5)
    origins = Origins(
        labels=printable(splits.labels_from),
        split=printable(f"the test split is {splits.test_from}; the train split is {splits.train_from}"),
        left_out=[printable(line) for line in left_out],
        other_files=printable(f"{len(skipped):,} other files ({kinds}): {first_few(skipped)}") if skipped else "",
    )
    return Listing(layout, list(splits.train.values()), list(splits.test.values()), origins)


def _unpacked_twice(tree: Tree, images: list[str]) -> tuple[str, ...]:
    """Folders that hold all the rest of their parent once more, name for name and byte for byte."""
    folders, known = list(Folder.of(images).walk()), set(images)
    counts: dict[Folder, int] = {}
    for folder in reversed(folders):
        counts[folder] = len(folder.files) + sum(map(counts.__getitem__, folder.children.values()))

    def repeats(child: Folder, parent: Folder) -> bool:
        pairs = ((image, parent.path + image.removeprefix(child.path)) for image in child.images())
        return all(outer in known and tree.read(outer) == tree.read(inner) for inner, outer in pairs)

    return tuple(
        child.path
        for parent in folders
        for child in parent.children.values()
        if 2 * counts[child] == counts[parent] and repeats(child, parent)
    )


def _folders_or_tables(folders: ByFolder, tables: ByTable, keys: DatasetSettings) -> tuple[str, Splits]:
    if CLASS in (keys.train or "").split("/"):
        return "class folders", folders.read()
    if keys.labels or keys.image_column or keys.label_column or keys.split_column:
        if not tables.tables:
            raise OQCError(f"{tables.tree.path} has no table that names its images. Name one with dataset.labels.")
        return "table of labels", tables.read()
    try:
        splits = folders.read()
    except OQCError as error:
        usable = [table.name for table in tables.tables if table.columns]
        if usable and isinstance(error, NoClassFolders):
            return "table of labels", tables.read()
        if usable:
            raise OQCError(
                f"{error}\nTo take the labels from a table instead, pass {key('labels', usable[0])}."
            ) from error
        if isinstance(error, NoClassFolders) and (unread := _unread_labels(tables)):
            raise OQCError(f"{error}\n{unread}") from error
        raise
    classes = sorted({sample.label for sample in splits.train.values()})
    by_folders = key("train", f"{splits.train_from}/{CLASS}".removeprefix("./"))
    if all(map(says_batch, classes)) and (unread := _unread_labels(tables)):
        raise OQCError(f"{first_few(classes)} may be batches. If they are the classes, pass {by_folders}.\n{unread}")
    rival = tables.rival_of(splits.train)
    if rival is None:
        return "class folders", splits if splits.test else tables.divided(splits)
    table, column = rival
    raise OQCError(
        f"{table.where} sorts the images otherwise than their folders ({first_few(classes)}) do. Take the classes from "
        f"the table with {key('label_column', column) if column else key('labels', table.name)}, or from the folders "
        f"with {by_folders}."
    )


def _unread_labels(tables: ByTable) -> str:
    """What to say of files that may hold the labels, where no table does."""
    unread = [name for name in tables.names if name.lower().endswith(_MAY_HOLD_LABELS)]
    if not unread or any(table.columns for table in tables.tables):
        return ""
    return (
        f"No labels were found in {first_few(unread)}. A table is CSV in UTF-8, with a column that names the images "
        "and one of classes."
    )
