"""Labels from the names of folders."""

import re
from collections.abc import Callable
from functools import cache
from posixpath import dirname, splitext

from oqc.config.dataset import DatasetSettings
from oqc.errors import OQCError, suggest
from oqc.tasks.images.data.layouts.folders import image_names, labelled, sample_of
from oqc.tasks.images.data.listing import first_few
from oqc.tasks.images.data.own.folders import Folder, folded, without_images
from oqc.tasks.images.data.own.names import CLASS, choose_test, choose_train, is_plain, key, says_test, says_train
from oqc.tasks.images.data.own.splits import Samples, Splits
from oqc.tasks.images.data.own.structure import MASKS, NoClassFolders, alike, class_folders, either_level, nested
from oqc.tasks.images.data.trees import Tree

_NEEDS_CLASSES = "needs two classes or more: a folder of images for each, or a table of labels"


class ByFolder:
    """`from_tables` labels those images of a flat test folder that a table lists."""

    def __init__(
        self, tree: Tree, images: list[str], keys: DatasetSettings, from_tables: Callable[[list[str]], Samples]
    ) -> None:
        self.tree, self.keys, self.from_tables = tree, keys, from_tables
        self.root = Folder.of(_without_masks(images))
        self.barren = without_images([*tree.folders, *map(dirname, tree.names)], image_names(tree))
        self.missing: list[str] = []

    def read(self) -> Splits:
        keys, whole = self.keys, self.root
        test_from = self._checked("test", keys.test) if keys.test else ""
        if test_from:  # taken out first, so that what remains explains itself
            in_test = {image for folder in whole.glob(test_from.replace(CLASS, "*")) for image in folder.images()}
            self.root = Folder.of(image for image in whole.images() if image not in in_test)

        train_from = self._checked("train", keys.train) if keys.train else self._find_train()
        train = self._by_pattern(self.root, train_from, lambda folder: self._classes_of(folder, train_from))
        classes = {sample.label for sample in train.values()}
        test = cache(lambda pattern: self._by_pattern(whole, pattern, lambda folder: self._test(folder, classes)))
        test_from = test_from or self._find_test(train_from, test)
        if len(classes) < 2:
            barren = f", and {self.missing[0]}" if self.missing else ""
            raise NoClassFolders(f"{self.tree.path} {_NEEDS_CLASSES}. It has only {first_few([*classes])}{barren}.")
        if test_from and not test(test_from):
            raise OQCError(f"{key('test', test_from)} has no labels: neither class folders nor a table.")
        in_test_split = test(test_from) if test_from else {}
        train = {image: sample for image, sample in train.items() if image not in in_test_split}
        return Splits(train, in_test_split, "the names of folders", train_from, test_from, self.missing)

    def _checked(self, split: str, pattern: str) -> str:
        """As seen from the root, where it leaves out folders that wrap everything."""
        for candidate in (pattern, self.root.unwrapped().path + pattern):
            if self.root.glob(candidate.replace(CLASS, "*")):
                return candidate
        known = [folder.path[:-1] for folder in self.root.walk() if folder.path][:20]
        hint = suggest(pattern, known) if known else "It has no other folder with images."
        raise NoClassFolders(f"{key(split, pattern)} names no folder of images in {self.tree.path}. {hint}")

    def _by_pattern(self, root: Folder, pattern: str, read_inside: Callable[[Folder], Samples]) -> Samples:
        above, explicit, below = f"/{pattern}/".partition(f"/{CLASS}/")
        samples: Samples = {}
        spellings: dict[str, set[str]] = {}
        for parent in root.glob(above):
            if explicit:
                others = nested(parent)
                classes = {name: child.glob(below) for name, child in parent.children.items() if child not in others}
                found = self._samples(parent, classes)
            else:
                found = read_inside(parent)
            labels = {sample.label for sample in found.values()}
            for label in sorted(labels):
                if label not in spellings.setdefault(folded(label), labels):
                    raise OQCError(
                        f"{self.tree.where(parent.path)} spells {label} its own way. Name the folders alike."
                    )
            samples |= found
        return samples

    def _samples(self, parent: Folder, classes: dict[str, list[Folder]]) -> Samples:
        self._miss(parent, [*self.barren[parent.path], *(name for name, folders in classes.items() if not folders)])
        return {
            image: sample_of(self.tree, image, name)
            for name, folders in classes.items()
            for folder in folders
            for image in folder.images()
        }

    def _miss(self, parent: Folder, names: list[str]) -> None:
        self.missing += [f"the folder {parent.path}{name} has no readable image" for name in names]

    def _find_train(self) -> str:
        """The outermost folder that is named train and holds folders. A class of that name holds none."""
        top, found = self.root.unwrapped(), list[str]()
        for parent in self.root.walk():
            if found and parent.path.count("/") > found[0].count("/"):
                break
            names = [
                name
                for name, child in parent.children.items()
                if says_train(name) and len(child.holds()) > (0 if is_plain(name) else 1)
            ]
            if names and (parent is top or any(map(is_plain, names)) or alike(parent)):
                found.append(parent.path + choose_train(names, self.tree.where(parent.path)))
        if len(found) > 1:
            raise OQCError(
                f"{self.tree.path} holds several datasets, with {first_few(found)}. Choose with "
                f"{key('train', found[0])}. Write {CLASS} for a level whose folders are the classes."
            )
        return found[0] if found else top.path[:-1] or "."

    def _classes_of(self, folder: Folder, pattern: str) -> Samples:
        inner = folder.unwrapped()
        where = self.tree.where(inner.path)
        above = f"{pattern}/{inner.path.removeprefix(folder.path)}".removeprefix("./")
        if not (classes := class_folders(inner, where, above)):
            raise NoClassFolders(f"{where} {_NEEDS_CLASSES}.")
        if inner.files and says_train(folder.name) and len(classes) > 1:
            raise OQCError(f"{self.tree.where(inner.files[0])} is in no class folder. Move it into one, or remove it.")
        return self._samples(inner, {child.name: [child] for child in classes})

    def _find_test(self, train: str, samples: Callable[[str], Samples]) -> str:
        """Beside the part of `train` that says so, or else among the classes."""
        parts = train.split("/")
        place = next((n for n in reversed(range(len(parts))) if says_train(parts[n])), len(parts))
        parents = self.root.glob(train.partition(CLASS)[0])
        patterns = {child.name: child.path[:-1] for parent in parents for child in nested(parent.unwrapped())}
        patterns = {name: pattern for name, pattern in patterns.items() if says_test(name)}
        # What only wraps the classes, as in `train/train/`, the other split names in its own way.
        rest = parts[place + 1 :] if CLASS in parts else []
        parents = self.root.glob("/".join(parts[:place]).replace(CLASS, "*")) if place < len(parts) else []
        for parent in parents:
            beside = (name for name in parent.children if folded(name) != folded(parts[place]))
            patterns |= {name: "/".join([*parts[:place], name, *rest]) for name in beside}

        if chosen := choose_test(patterns, lambda name: samples(patterns[name]), str(self.tree.path)):
            return patterns[chosen]
        for parent in parents:
            self._miss(parent, [name for name in self.barren[parent.path] if says_test(name) and is_plain(name)])
        if not self.keys.train and (unknown := sorted(name for name in patterns if not says_test(name))):
            raise OQCError(
                f"{self.tree.where(train)} lies beside {first_few(unknown)}. Name the test split with "
                f"{key('test', patterns[unknown[0]])}, use the train split alone with {key('train', train)}, or say "
                f"that all these are classes with {key('train', '/'.join([*parts[:place], CLASS]))}."
            )
        return ""

    def _test(self, folder: Folder, classes: set[str]) -> Samples:
        """Empty where it has no labels."""
        inner = folder if folder.children.keys() & classes else folder.unwrapped()
        names = {self.tree.where(image): image for image in inner.images()}
        if samples := labelled(self.tree, list(names.values()), inner.path, classes):
            if same := alike(inner):
                raise OQCError(either_level("test", self.tree.where(inner.path), inner.path, same))
            self._miss(inner, self.barren[inner.path])
            return {names[sample.origin]: sample for sample in samples}
        return self.from_tables(list(names.values()))


def _without_masks(images: list[str]) -> list[str]:
    """`7_mask.png` beside `7.jpg` annotates that picture."""
    stems = {splitext(image)[0] for image in images}
    masks = (re.fullmatch(rf"(.+)[-_. ](?:{'|'.join(MASKS)})[-_ \d]*\.\w+", image, re.IGNORECASE) for image in images)
    return [image for image, mask in zip(images, masks, strict=True) if not (mask and mask[1] in stems)]
