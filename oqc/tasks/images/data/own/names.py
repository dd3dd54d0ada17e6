"""The names that have a fixed meaning, and how names and patterns are compared."""

import re
import unicodedata
from functools import lru_cache

from oqc.tasks.images.data.listing import printable

CLASS = "CLASS"  # in a key, the level of the class folders
FOLDER = "FOLDER"  # as dataset.group_column, the folders that a class's images lie in
NONE = "none"  # the answer that there is no such thing. Null means that the user has not answered

TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation", "holdout", "heldout")


def folded(name: str) -> str:
    """The form in which names are compared. macOS stores "é" as two characters, and Windows ignores case."""
    return unicodedata.normalize("NFKC", printable(name)).casefold()


def plain(value: str) -> str:
    """A whole number without decimals. pandas writes 1 as 1.0 once a column has a gap, and NumPy as 1.0e+00."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+0+)?$", r"\1", unicodedata.normalize("NFC", value))


def comparable(value: str) -> str:
    """Equal for values that differ only in how they were typed."""
    return folded(plain(value)).rstrip(".")


@lru_cache(maxsize=4096)
def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch("[^/]*".join(map(re.escape, folded(pattern).split("*"))), folded(name)))


def parts_of(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part not in ("", ".")]


def is_below(pattern: str, image: str) -> bool:
    """The pattern names folders. Only a last part such as `*.png` names the image itself."""
    wanted, path = parts_of(pattern.replace(CLASS, "*")), image.split("/")
    is_deep_enough = len(wanted) < len(path) or (len(wanted) == len(path) and "." in wanted[-1])
    return is_deep_enough and all(map(matches, wanted, path))


def is_split(name: str) -> bool:
    return folded(name) in TRAIN + TEST


# A resemblance is a reason to ask. It never decides which split an image is in.
def resembles_train(name: str) -> bool:
    return "train" in folded(name)


def resembles_test(name: str) -> bool:
    has_word = re.search(r"test(?![a-z])|(?<![a-z])(test|e?val|dev|h[eo]ldout)", folded(name))
    return bool(has_word) and not resembles_train(name)
