"""Reading the user's folder or archive into a listing, with labels from either its folders or its tables."""

from collections import Counter
from posixpath import splitext

from oqc.config.dataset import ImageDataSettings, each_of
from oqc.errors import OQCError, first_few
from oqc.tasks.files.trees import Tree
from oqc.tasks.images.data.images import SUFFIXES
from oqc.tasks.images.data.layouts.folders import image_names
from oqc.tasks.images.data.listing import Listing, Origins, printable
from oqc.tasks.images.data.own.by_folder import read_folders
from oqc.tasks.images.data.own.by_table import read_tables
from oqc.tasks.images.data.own.columns import splits_in
from oqc.tasks.images.data.own.groups import divided_groups, group_question, with_groups
from oqc.tasks.images.data.own.names import CLASS, NONE, matches, parts_of, plain
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.splits import Splits, check, count_unused
from oqc.tasks.images.data.own.structure import NoClassFoldersError, check_no_mask_files
from oqc.tasks.images.data.own.tables import Tables


def read_own(tree: Tree, keys: ImageDataSettings) -> Listing:
    every_image = image_names(tree)
    excluded = [pattern for pattern in each_of(keys.exclude) if pattern != NONE]
    images = [name for name in every_image if not any(matches(p, part) for p in excluded for part in name.split("/"))]
    if not images:
        remedy = "Check dataset.exclude." if every_image else "Check dataset.path."
        raise OQCError(f"{tree.path} holds no images ({' '.join(SUFFIXES)}). {remedy}")
    other_files = sorted(set(tree.names).difference(every_image))
    tables = Tables(tree, images, other_files, keys)

    splits = _read_labels(tree, tables, keys)
    if not splits.tables and not keys.exclude:
        check_no_mask_files([*splits.train, *splits.test])
    check(splits, allow_partial=keys.allow_partial)
    question = group_question(splits, tables, keys)
    if question and not splits.test:
        raise OQCError(question)

    return Listing(
        layout="table of labels" if splits.tables else "class folders",
        train=list(with_groups(splits.train, tables, keys.group_column).values()),
        test=list(splits.test.values()),
        origins=_origins(splits, every_image, other_files, divided_groups(splits, tables, keys.group_column)),
        group_question=printable(question),
        sort_as=plain if splits.tables else str,
    )


def _read_labels(tree: Tree, tables: Tables, keys: ImageDataSettings) -> Splits:
    if CLASS in parts_of(keys.train or ""):
        splits = read_folders(tree, tables.images, keys)
        if splits.test or not keys.labels or keys.test == NONE:
            return splits
        listed = read_tables(tree, tables, keys.model_copy(update={"train": "*"}))
        test = {image: sample for image, sample in (listed.test or listed.train).items() if image not in splits.train}
        if not test:
            raise OQCError(f"{listed.tables[0]} labels no image outside the class folders. Remove dataset.labels.")
        return splits._replace(test=test, test_from=listed.labels_from, missing=splits.missing + listed.missing)
    if keys.labels or keys.image_column or keys.label_column or keys.split_column:
        return read_tables(tree, tables, keys)
    if not tables.candidates and not tables.unread:
        return read_folders(tree, tables.images, keys)

    try:
        folders = read_folders(tree, tables.images, keys)
    except NoClassFoldersError:
        return read_tables(tree, tables, keys)
    except OQCError as error:
        if not tables.candidates:
            raise
        raise ask(f"{error}\nThe labels can also come from a table.", tables.answers()) from error
    names = [table.name for table in tables.candidates]
    by_folders = answer(train=folders.train_from, **({"test": folders.test_from} if folders.test else {}))
    classes = first_few(sorted({sample.label for sample in folders.train.values()}))
    answers = {by_folders: f"the classes are the folders {classes}; take no labels from a table"} | tables.answers()
    if not folders.test:
        if len(names) > 1 or any(any(splits_in(table, keys)) for table in tables.candidates):
            answers[answer(labels=names, label_column=CLASS)] = "the folders give the classes, and the tables the split"
        for table in tables.candidates[:5]:
            if any(image not in folders.train for images in tables.found[table] for image in images):
                answers[f"{by_folders} {answer(labels=table.name)}"] = "it has the true labels of the test images"
    problem = f"The labels could come from the folders or from {first_few([*names, *tables.unread])}."
    raise ask("\n".join([*list(tables.unread.values())[:1], problem]), answers)


def _origins(splits: Splits, every_image: list[str], other_files: list[str], divided: list[str]) -> Origins:
    left_out = [first_few(list(dict.fromkeys(splits.missing)))] if splits.missing else []
    if unused := count_unused(every_image, [*splits.train, *splits.test]):
        places = [name if name.lower().endswith(SUFFIXES) else f"{name}/ ({count:,})" for name, count in unused.items()]
        left_out.append(
            f"{unused.total():,} images outside the train and test splits, or without a label: {first_few(places, 5)}"
        )
    skipped = [name for name in other_files if name not in splits.tables]
    kinds = first_few([kind or "no extension" for kind, _ in Counter(splitext(n)[1] for n in skipped).most_common()], 5)
    return Origins(
        labels=printable(splits.labels_from),
        split=printable(f"the test split is {splits.test_from}; the train split is {splits.train_from}"),
        left_out=[printable(line) for line in left_out],
        other_files=printable(f"{len(skipped):,} other files ({kinds}): {first_few(skipped)}") if skipped else "",
        divided_groups=list(map(printable, divided)),
    )
