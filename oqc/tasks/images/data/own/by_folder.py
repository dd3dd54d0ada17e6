"""Labels from the names of folders."""

from functools import cache
from posixpath import basename, dirname

from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError, first_few, suggest
from oqc.tasks.files.trees import Tree
from oqc.tasks.images.data.layouts.folders import image_names, sample_of
from oqc.tasks.images.data.own.names import CLASS, NONE, TEST, TRAIN, folded, is_below, parts_of, resembles_train
from oqc.tasks.images.data.own.questions import answer, ask
from oqc.tasks.images.data.own.splits import Samples, Splits, choose_test, count_unused
from oqc.tasks.images.data.own.structure import NoClassFoldersError, check_class_folders


def read_folders(tree: Tree, images: list[str], keys: ImageDataSettings) -> Splits:
    test_from = _existing("test", keys.test, images) if keys.test and keys.test != NONE else ""
    rest = [image for image in images if not (test_from and is_below(test_from, image))]
    train_from = _existing("train", keys.train, rest) if keys.train else _find_train(rest, has_test=bool(keys.test))

    def read(key: str, pattern: str, among: list[str]) -> Samples:
        """Empty if the images have no class folders."""
        among, explicit = [image for image in among if is_below(pattern, image)], _with_class_level(pattern, among)
        level = parts_of(explicit).index(CLASS)
        found = {each: sample_of(tree, each, each.split("/")[level]) for each in among if is_below(explicit, each)}
        if explicit == pattern:
            return found
        labels = {sample.label for sample in found.values()}
        if len(labels) < 2 and not (key == "test" and any(sample.label in labels for sample in train.values())):
            return {}  # no folders, or a single one such as "unknown"
        is_a_split = key == "test" or resembles_train(basename(pattern))
        folders = {tuple(image.split("/")[level:-1]) for image in found}
        check_class_folders(folders, explicit.removesuffix(CLASS), key, may_hold_test=not (is_a_split or keys.test))
        if is_a_split and (stray := next((image for image in among if image.count("/") == level), None)):
            raise OQCError(f"{tree.where(stray)} is in no class folder. Move it into one, or remove it.")
        return found

    if not (train := read("train", train_from, rest)):
        raise NoClassFoldersError(
            f"{tree.path} needs two classes or more, but has neither class folders nor a table that names its images."
        )
    read_test = cache(lambda pattern: read("test", pattern, images))
    if not keys.test:
        test_from = choose_test(_beside(train_from, images), read_test)
    test = read_test(test_from) if test_from else {}
    if test_from and not test and not keys.labels:
        raise OQCError(f"{answer(test=test_from)} has no class folders. Name its table with dataset.labels.")

    patterns = [_with_class_level(train_from, rest), *([_with_class_level(test_from, images)] if test else [])]
    train = {image: sample for image, sample in train.items() if image not in test}
    return Splits(train, test, "the names of folders", patterns[0], test_from, _empty(tree, images, patterns))


def _with_class_level(pattern: str, images: list[str]) -> str:
    """The pattern with CLASS at its end, below any folders that only wrap another one, as in `train/train/`."""
    if CLASS in (parts := parts_of(pattern)):
        return pattern
    paths = {tuple(image.split("/")[:-1]) for image in images if is_below(pattern, image)}
    while any(len(path) > len(parts) + 1 for path in paths):
        folders = {path[: len(parts) + 1] for path in paths if len(path) > len(parts)}
        if len(folders) > len({folder[:-1] for folder in folders}):
            break
        names = {folder[-1] for folder in folders}
        parts.append(names.pop() if len(names) == 1 else "*")
    return "/".join([*parts, CLASS])


def _existing(key: str, pattern: str, images: list[str]) -> str:
    """The user may omit the folders that wrap the whole dataset."""
    for candidate in (pattern, _with_class_level(".", images).removesuffix(CLASS) + pattern):
        if any(is_below(candidate, image) for image in images):
            return candidate
    known = sorted({"/".join(dirname(image).split("/")[:depth]) or "." for image in images for depth in (1, 2)})[:20]
    raise NoClassFoldersError(f"{answer(**{key: pattern})} names no folder of images. {suggest(pattern, known)}")


def _subfolders(pattern: str, images: list[str]) -> list[str]:
    level = len(parts_of(pattern))
    return sorted({image.split("/")[level] for image in images if is_below(f"{pattern}/*", image)})


def _find_train(images: list[str], *, has_test: bool) -> str:
    top = _with_class_level(".", images).removesuffix(CLASS)
    names = _subfolders(top, images)
    train = next((name for name in names if folded(name) in TRAIN and _subfolders(top + name, images)), None)
    if train is None:
        return top[:-1] or "."
    if (others := [name for name in names if name != train and folded(name) not in TEST]) and not has_test:
        answers = {answer(train=top + train): f"leave out {first_few(others)}"}
        answers |= {answer(train=top + train, test=top + name): f"test on {name}" for name in others[:10]}
        answers[answer(train=top + CLASS)] = "all of these folders are classes"
        raise ask(f"The folder {top}{train} lies beside {first_few(others)}.", answers)
    return top + train


def _beside(train: str, images: list[str]) -> dict[str, str]:
    """The folders that could be the test split, by name, each as a value of dataset.test."""
    parts, found = parts_of(train), {}
    for place in (place for place, part in enumerate(parts) if resembles_train(part)):
        for name in _subfolders("/".join(parts[:place]), images):
            same_shape = "/".join([*parts[:place], name, *parts[place + 1 :]])
            fits = CLASS in parts and any(is_below(same_shape, image) for image in images)
            found[name] = same_shape if fits else "/".join([*parts[:place], name])
    return found


def _empty(tree: Tree, images: list[str], patterns: list[str]) -> list[str]:
    """Messages about the class folders, and a test folder, in which the patterns find no image."""
    folders = {folder.rstrip("/") for folder in tree.folders} | set(map(dirname, tree.names))
    without_images = sorted(count_unused(folders, image_names(tree)))
    empty = [folder for folder in without_images if len(patterns) == 1 and folded(basename(folder)) in TEST]
    for pattern in patterns:
        above = pattern.partition(CLASS)[0]
        level = len(parts_of(above))
        empty += [folder for folder in without_images if folder.count("/") == level and is_below(above, folder)]
        used = {image.split("/")[level] for image in images if is_below(pattern, image)}
        empty += [
            above + name for name in _subfolders(above, images) if name not in used and not pattern.endswith(CLASS)
        ]
    return [f"The folder {folder} has no readable image" for folder in empty]
