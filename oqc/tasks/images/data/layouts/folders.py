"""An official dataset in class folders below split folders. TinyImageNet's own layout is one."""

import logging
import re
import unicodedata
from functools import partial
from posixpath import basename, dirname

from oqc.errors import OQCError, first_few
from oqc.tasks.files.trees import Tree
from oqc.tasks.images.data.catalog import Official
from oqc.tasks.images.data.images import SUFFIXES
from oqc.tasks.images.data.listing import Listing, Sample, check_test_classes, printable

log = logging.getLogger(__name__)

_ANNOTATIONS = "val_annotations.txt"
# Two levels below it tell a split folder from the class "train", which CIFAR-100 has.
_TRAIN_FOLDER = re.compile(r"((?:[^/]+/)*?)(train(?:ing)?/)[^/]+/", re.IGNORECASE)


def read_official(tree: Tree, official: Official) -> Listing | None:
    images = image_names(tree)
    if not (found := _train_folder(tree, images)):
        return None
    root, train_folder = found
    train = _by_folder(tree, images, _unnested(images, train_folder))
    test = _test_split(tree, images, root, train, official.test_names)
    if not test:
        raise OQCError(
            f"{tree.where(root + official.test_names[0])} is missing, or has neither class folders nor "
            f"{_ANNOTATIONS}. Complete or delete this copy."
        )
    return Listing("class folders", train, test)


def image_names(tree: Tree) -> list[str]:
    return [name for name in tree.names if name.lower().endswith(SUFFIXES)]


def _subfolders(images: list[str], root: str) -> list[str]:
    below = (name.removeprefix(root).partition("/") for name in images if name.startswith(root))
    return sorted({first for first, slash, _ in below if slash})


def _train_folder(tree: Tree, images: list[str]) -> tuple[str, str] | None:
    """The outermost folder that holds the splits, and the train folder in it. Each is "" or ends in "/"."""
    matches = (_TRAIN_FOLDER.match(f"{folder}/") for folder in {dirname(name) for name in images})
    found = sorted({(match[1].count("/"), match[1], match[1] + match[2]) for match in matches if match})
    if len(found) > 1 and found[0][0] == found[1][0]:
        raise OQCError(f"{tree.path} holds two datasets, with {found[0][2]} and {found[1][2]}. Point at one of them.")
    return found[0][1:] if found else None


def _unnested(images: list[str], folder: str) -> str:
    """`train/train/` for `train/`, where unpacking has doubled the folder."""
    inner = f"{folder}{basename(folder[:-1])}/"
    return inner if all(name.startswith(inner) for name in images if name.startswith(folder)) else folder


def sample_of(tree: Tree, name: str, label: str) -> Sample:
    # macOS stores "é" as two characters, which would sort elsewhere and match nothing.
    label = unicodedata.normalize("NFC", printable(label))
    return Sample(label, tree.where(name), partial(tree.read, name))


def _by_folder(tree: Tree, images: list[str], folder: str) -> list[Sample]:
    samples = []
    for name in images:
        if name.startswith(folder):
            label, slash, _ = name.removeprefix(folder).partition("/")
            if not slash:
                raise OQCError(f"{tree.where(name)} is in no class folder. Move it into one, or remove it.")
            samples.append(sample_of(tree, name, label))
    return samples


def _test_split(tree: Tree, images: list[str], root: str, train: list[Sample], wanted: tuple[str, ...]) -> list[Sample]:
    """The images of the first wanted folder that has labels."""
    classes = {sample.label for sample in train}
    folders = {name.lower(): f"{root}{name}/" for name in _subfolders(images, root)}
    for folder in (_unnested(images, folders[name]) for name in wanted if name in folders):
        inside = [name for name in images if name.startswith(folder)]
        if not (samples := labelled(tree, inside, folder, classes)):
            log.warning("%s has neither class folders nor %s, and is left out", tree.where(folder), _ANNOTATIONS)
            continue
        check_test_classes(samples, classes)
        return samples
    return []


def labelled(tree: Tree, images: list[str], folder: str, classes: set[str]) -> list[Sample]:
    """Labels come from class folders, and for images outside them from the annotations."""
    in_folders, flat = [], []
    for name in images:
        below = name.removeprefix(folder)
        label, slash, _ = (below if "images" in classes else below.removeprefix("images/")).partition("/")
        if slash:
            in_folders.append(sample_of(tree, name, label))
        else:
            flat.append(name)

    annotations = folder + _ANNOTATIONS
    if flat and annotations in tree.names:
        labels = _read_annotations(tree, annotations, classes)
        if unlisted := [name for name in flat if basename(name).lower() not in labels]:
            raise OQCError(
                f"{tree.where(annotations)} has no line for {first_few([basename(name) for name in unlisted])}. "
                "Restore the file, or remove those images."
            )
        if absent := sorted(labels.keys() - {basename(name).lower() for name in images}):
            log.warning("%s lists images that are not there: %s", tree.where(annotations), first_few(absent))
        return in_folders + [sample_of(tree, name, labels[basename(name).lower()]) for name in flat]

    names = {sample.label for sample in in_folders}
    if len(names) < 2 and not names & classes:  # no folders, or a single one such as "unknown"
        return []
    if flat:
        raise OQCError(f"{tree.where(flat[0])} is in no class folder. Move it into one, or remove it.")
    return in_folders


def _read_annotations(tree: Tree, name: str, classes: set[str]) -> dict[str, str]:
    """Lower-case file name -> class. The columns after those two hold a box."""
    labels: dict[str, str] = {}
    for number, line in enumerate(tree.lines(name), start=1):
        fields = re.findall(r'[^\s,;"]+', line)
        if not fields or not fields[0].lower().endswith(SUFFIXES):
            continue  # blank, a heading or a comment; a garbled line shows as an image without one
        file, label = fields[0], "".join(fields[1:2])
        where = f"{tree.where(name)}, line {number}"
        if label not in classes:
            raise OQCError(f"{where}: {file} has class {label!r}, which has no train images. Restore the copy.")
        if labels.setdefault(file.lower(), label) != label:
            raise OQCError(f"{where}: {file} is given a second class. Restore the file.")
    return labels
