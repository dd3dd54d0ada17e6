"""The folders of a tree, as far as they hold images."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from posixpath import basename, dirname

from oqc.tasks.images.data.listing import printable


def folded(name: str) -> str:
    """As names are compared. macOS stores "é" as two characters, and Windows minds no case."""
    return unicodedata.normalize("NFKC", printable(name)).casefold()


def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch("[^/]*".join(map(re.escape, folded(pattern).split("*"))), folded(name)))


@dataclass(eq=False)
class Folder:
    path: str  # "", or ending in "/"
    files: list[str] = field(default_factory=list)  # the images directly in it
    children: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def of(cls, images: Iterable[str]) -> "Folder":
        root = cls("")
        for image in images:
            folder = root
            for name in image.split("/")[:-1]:
                if name not in folder.children:
                    folder.children[name] = cls(f"{folder.path}{name}/")
                folder = folder.children[name]
            folder.files.append(image)
        return root

    @property
    def name(self) -> str:
        return basename(self.path[:-1])

    def walk(self) -> Iterator["Folder"]:
        """Itself and all below it, the outermost first."""
        found = [self]
        for folder in found:
            yield folder
            found += folder.children.values()

    def images(self) -> list[str]:
        return [image for folder in self.walk() for image in folder.files]

    def unwrapped(self) -> "Folder":
        """Past folders that only wrap another, as `train/train/` or `birds/images/` do."""
        only = next(iter(self.children.values())) if len(self.children) == 1 else None
        return only.unwrapped() if only and only.children else self

    def holds(self) -> set[str]:
        """The names of what would be its classes."""
        return {folded(name) for name in self.unwrapped().children}

    def glob(self, pattern: str) -> list["Folder"]:
        found = [self]
        for part in pattern.split("/"):
            if part not in ("", "."):
                found = [match for folder in found for match in folder._matching(part)]
        return found

    def _matching(self, part: str) -> list["Folder"]:
        """A part such as `*.png` takes images, as if they had a folder of their own."""
        if "*" in part and "." in part and (files := [file for file in self.files if matches(part, basename(file))]):
            return [Folder(self.path, files)]
        return [child for child in self.children.values() if matches(part, child.name)]


def outermost_apart(paths: Iterable[str], files: Iterable[str]) -> Counter[str]:
    """The paths that lead to none of `files`, counted under the outermost folder that does not."""
    occupied = {""}
    for path in files:
        while path not in occupied:
            occupied.add(path)
            path = dirname(path)
    counts = Counter[str]()
    for path in paths:
        if path not in occupied:
            while dirname(path) not in occupied:
                path = dirname(path)
            counts[path] += 1
    return counts


def without_images(folders: list[str], images: list[str]) -> defaultdict[str, list[str]]:
    """For a folder's path, the names of its subfolders that hold no image."""
    found = defaultdict[str, list[str]](list)
    for path in sorted(outermost_apart({folder.rstrip("/") for folder in folders}, images)):
        found[path.removesuffix(basename(path))].append(basename(path))
    return found
