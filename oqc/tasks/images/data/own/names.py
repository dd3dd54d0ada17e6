"""Which split is which. Structure shows that folders are splits, but only a name can say which one trains."""

import re
import shlex
from collections.abc import Callable, Iterable
from itertools import groupby

from oqc.errors import OQCError
from oqc.tasks.images.data.listing import first_few

CLASS = "CLASS"  # in dataset.train and dataset.test, the level whose folders are the classes

# Best first. Each may stand alone, or in a longer name such as `seg_test`, `TestData` or `devset`.
_TRAIN = ("train", "training", "trainval")
_TEST = ("test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation", "holdout", "heldout")
_FILLER = re.compile("(data)?sets?$|data$|images?$|imgs?$")


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _rank(name: str, known: tuple[str, ...]) -> tuple[bool, int] | None:
    stems = {_FILLER.sub("", word) for word in words(name)}
    return next(((name.lower() != word, place) for place, word in enumerate(known) if word in stems), None)


def says_train(name: str) -> bool:
    return bool(_rank(name, _TRAIN)) and not _rank(name, _TEST[:2])


def says_test(name: str) -> bool:
    return bool(_rank(name, _TEST)) and not _rank(name, _TRAIN)


def says_split(name: str) -> bool:
    return says_train(name) or says_test(name) or says_fold(name)


def says_fold(name: str) -> bool:
    return words(name) in (["fold"], ["split"])


def says_batch(name: str) -> bool:
    """`batch_2` and `HAM10000_images_part_1` do, and `body_part` does not."""
    return bool(re.search(r"(?<![a-z])(batch|part|chunk|shard|images?|imgs?)[-_ .]*\d+$", name, re.IGNORECASE))


def is_plain(name: str) -> bool:
    """`test_set` is, and `test_tube` is not."""
    return all(_FILLER.sub("", word) in ("", *_TRAIN, *_TEST) for word in words(name))


def choose_train(names: list[str], where: str) -> str:
    """Of names that all say train."""
    best = [name for name in names if name.lower() in _TRAIN] or names
    if len(best) > 1:
        raise OQCError(
            f"In {where}, each of {first_few(best)} could be the train split. Choose with {key('train', best[0])}."
        )
    return best[0]


def choose_test(names: Iterable[str], has_labels: Callable[[str], object], where: str) -> str | None:
    """The best named that has labels. It looks at no others."""
    ranked = sorted((_rank(name, _TEST), name) for name in names if says_test(name))
    for _, equals in groupby(ranked, key=lambda entry: entry[0]):
        best = [name for _, name in equals if has_labels(name)]
        if len(best) > 1:
            raise OQCError(
                f"In {where}, each of {first_few(best)} could be the test split. Choose with {key('test', best[0])}."
            )
        if best:
            return best[0]
    return None


def key(name: str, value: str) -> str:
    """An override as it must be typed in a shell."""
    if re.fullmatch(r"[A-Za-z_.*][\w./*-]*", value, re.ASCII):  # Hydra takes it for text
        return shlex.quote(f"dataset.{name}={value}")
    return f"\"dataset.{name}='{value}'\""
