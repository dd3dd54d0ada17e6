"""Groups of images that belong together, such as those of one patient. A split must not divide a group."""

from collections import defaultdict

from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.own.columns import examples
from oqc.tasks.images.data.own.names import FOLDER, NONE, comparable, folded
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.splits import Samples, Splits
from oqc.tasks.images.data.own.tables import Tables

_MOST_SPLITS = 5

Groups = dict[str, str]  # the group of each image


def with_groups(train: Samples, tables: Tables, column: str | None) -> Samples:
    if column is None or column == NONE:
        return train
    if not (groups := _named(column, train, tables)):
        hint = suggest(column, [*_candidates(train, tables), NONE])
        raise OQCError(f"{answer(group_column=column)} names no column or folders of the training images. {hint}")
    if without := next((image for image in train if image not in groups), None):
        raise OQCError(f"{without} has no value in the column {column}. Give every training image a group.")
    return {image: sample._replace(group=comparable(groups[image])) for image, sample in train.items()}


def divided_groups(splits: Splits, tables: Tables, column: str | None) -> list[str]:
    """The groups that have images on both sides of the user's own split."""
    if column is None or column == NONE:
        return []
    trained = set(map(comparable, _named(column, splits.train, tables).values()))
    return sorted({group for group in _named(column, splits.test, tables).values() if comparable(group) in trained})


def group_question(splits: Splits, tables: Tables, keys: ImageDataSettings) -> str:
    """What to ask before the training images are split. Empty if nothing in the data could be a group."""
    if keys.group_column:
        return ""
    known = _candidates(splits.train, tables)
    values = {name: list(groups.values()) for name, groups in known.items() if _could_group(groups, splits.train)}
    if not values:
        return ""
    names = sorted(values, key=lambda name: -len(set(values[name])))[:30]
    answers = {answer(group_column=name): f"keep each group together ({examples(values[name])})" for name in names}
    if splits.tables and not splits.test and not keys.split_column:
        few = [name for name in names if name != FOLDER and len(set(values[name])) <= _MOST_SPLITS]
        answers |= {answer(split_column=name): "this column gives the split" for name in few}
    answers[answer(group_column=NONE)] = "there are no groups"
    problem = (
        "oqc has to split the images, and they may form groups, such as the images of one patient. "
        "A group on both sides of a split inflates the accuracy."
    )
    return str(ask(problem, answers))


def _named(column: str, samples: Samples, tables: Tables) -> Groups:
    known = _candidates(samples, tables)
    return known.get(column) or next((known[name] for name in known if folded(name) == folded(column)), {})


def _candidates(train: Samples, tables: Tables) -> dict[str, Groups]:
    """Every column of every table, and the folders."""
    found = defaultdict[str, Groups](dict)
    for table, rows in tables.found.items():
        for name, cells in table.columns.items():
            for images, cell in zip(rows, cells, strict=True):
                named = [image for image in images if image in train]
                if cell and len(named) == 1:
                    found[name][named[0]] = cell
    if folders := _by_folder(train):
        found.setdefault(FOLDER, folders)
    return dict(found)


def _by_folder(train: Samples) -> Groups:
    """The outermost level of folders that divides a class. An image above that level is a group by itself."""
    paths = {image: image.split("/")[:-1] for image in train}
    for level in range(max(map(len, paths.values()), default=0)):
        folders = {image: "".join(path[level : level + 1]) for image, path in paths.items()}
        if _divides_a_class(folders, train):
            return {image: folder or image for image, folder in folders.items()}
    return {}


def _could_group(groups: Groups, train: Samples) -> bool:
    """A column cannot define groups if it differs for every image, or if it only restates the label."""
    groups = {image: comparable(group) for image, group in groups.items()}
    return len(set(groups.values())) < len(groups) and _divides_a_class(groups, train)


def _divides_a_class(groups: Groups, train: Samples) -> bool:
    pairs = {(train[image].label, group) for image, group in groups.items()}
    return len(pairs) > len({label for label, _ in pairs})
