"""Whether folders are classes. Those that hold the same folders are not: they may be splits, folds or sites."""

from collections import Counter

from oqc.errors import OQCError
from oqc.tasks.images.data.listing import first_few
from oqc.tasks.images.data.own.folders import Folder, folded
from oqc.tasks.images.data.own.names import CLASS, is_plain, key, says_fold, says_split, says_test, says_train, words

_CONTAINERS = ("images", "image", "imgs", "img", "unlabeled", "unlabelled")
MASKS = ("mask", "masks", "seg", "segmentation", "gt")
_ALSO_CLASSES = ("train", "valid")  # as beside bus, or beside invalid
_LOOSE = "*.*"  # a folder's own images


class NoClassFolders(OQCError):
    """The labels can only come from a table."""


def class_folders(parent: Folder, where: str, above: str) -> list[Folder]:
    """It refuses where they may be something else. `where` is `parent` in messages, and `above` in a key."""
    inside, as_classes = nested(parent), key("train", above + CLASS)
    classes = [child for child in parent.children.values() if child not in inside]
    if others := sorted(child.name for child in inside if not says_test(child.name)):
        raise OQCError(
            f"{where}/{others[0]} holds the same class folders as the folder that it lies in, so it is no class. "
            f"Choose the outer ones with {as_classes}, or the inner ones with {key('train', above + others[0])}."
        )
    if same := [child for child in alike(parent) if child not in inside]:
        raise OQCError(either_level("train", where, above, same))
    if suspects := _named_like_no_class(classes):
        raise NoClassFolders(
            f"In {where}, {first_few(suspects)} may be no class, but a split or a container. Name a table with "
            f"dataset.labels, or the folder of the classes with dataset.train. If each folder is a class, pass "
            f"{as_classes}."
        )
    names = {folded(child.name) for child in classes}
    for child in classes:
        if other := min((child.holds() & names) - {folded(child.name)}, default=None):
            raise OQCError(
                f"The class folder {where}/{child.name} holds a folder of another class, {other}. Move it out, or "
                f"count its images as {child.name} with {as_classes}."
            )
    if masks := _masks(classes):
        raise OQCError(
            f"In {where}, {masks[0].path.removeprefix(parent.path)} may hold masks. Move such folders out, or count "
            f"their images too with {as_classes}."
        )
    return classes


def _masks(classes: list[Folder]) -> list[Folder]:
    """`cat_masks` beside `cat`, or `masks` among the other images of a class."""
    names = {tuple(words(each.name)) for each in classes}
    beside = [each for each in classes if tuple(words(each.name)[:-1]) in names]
    inside = [inner for each in classes if each.files or len(each.children) > 1 for inner in each.children.values()]
    return [each for each in [*beside, *inside] if "".join(words(each.name)[-1:]) in MASKS]


def alike(parent: Folder) -> list[Folder]:
    """The subfolders that share what they hold, if for one of them that is at least half. One name in all, as in
    `cat/images` and `dog/images`, tells nothing."""
    held = {child: child.holds() for child in parent.children.values()}
    held = {child: names | {_LOOSE} if names and child.files else names for child, names in held.items()}
    holders = Counter(name for names in held.values() for name in names)
    shared = {name for name, count in holders.items() if count > 1}
    if shared == {_LOOSE}:
        return []
    telling = (names for names in held.values() if names and max(len(names), len(shared)) > 1)
    found = any(2 * len(names & shared) >= len(names) for names in telling)
    return [child for child, names in held.items() if names & shared] if found else []


def nested(parent: Folder) -> set[Folder]:
    """The subfolders that hold the classes which lie beside them."""
    children = {folded(name): child for name, child in parent.children.items()}
    held = {name: {inner for inner in child.holds() if inner in children} for name, child in children.items()}
    return {children[name] for name, names in held.items() if len(names) > 1 and not any(map(held.get, names))}


def _named_like_no_class(classes: list[Folder]) -> list[str]:
    """Of flat folders, structure can tell nothing."""
    named = (each for each in classes if says_split(each.name))
    splits = [each.name for each in named if is_plain(each.name) or says_fold(each.name) or not each.children]
    if 2 * len(splits) > len(classes):
        return splits
    plain = [name for name in splits if is_plain(name)]
    if len(plain) > 1 or any(folded(name) not in _ALSO_CLASSES for name in plain):
        return plain
    return [each.name for each in classes if folded(each.name) in _CONTAINERS]


def either_level(split: str, where: str, above: str, same: list[Folder]) -> str:
    first = max(same, key=lambda folder: len(folder.holds()))
    names = sorted({name for folder in same for name in folder.unwrapped().children})
    outer, inner = first_few([folder.name for folder in same]), first_few(names)
    part = first.unwrapped().path.removeprefix(first.path)
    part += _LOOSE if first.files else next(filter(says_train, names), names[0])
    choices = {
        f"{CLASS}/{part}": f"{outer}, each with its images in {part}",
        CLASS: f"{outer}, each with all the images below it",
    }
    if split == "train" and not first.files:
        choices = {"*": f"{inner}; {key('test', above + same[-1].name)} tests on that one"} | choices
    lines = (f"\n  {key(split, above + pattern)} if they are {meaning}" for pattern, meaning in choices.items())
    return f"In {where}, {outer} hold the same folders ({inner}). Say where the classes are:{''.join(lines)}"
