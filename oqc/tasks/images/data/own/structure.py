"""Asking about folders and files that may be splits, folds or masks. No name here decides how data is read."""

import re
from collections import Counter
from posixpath import splitext

from oqc.errors import OQCError, first_few
from oqc.tasks.images.data.own.names import CLASS, NONE, TEST, TRAIN, folded, resembles_test, resembles_train
from oqc.tasks.images.data.own.questions import answer, ask

_NO_CLASS = re.compile(
    rf"({'|'.join(TRAIN + TEST)}|fold|split|batch|images?|imgs?|unlabell?ed)[-_ ]?(set|data|dataset|images|\d+)?"
)
_MASK = re.compile(r"(?:(.+)([-_. ]))?(masks?|seg|segmentation|gt)([-_ \d]*)", re.IGNORECASE)


class NoClassFoldersError(OQCError):
    """The labels can only come from a table."""


def check_class_folders(folders: set[tuple[str, ...]], above: str, key: str, *, may_hold_test: bool) -> None:
    """`folders` hold the images. Their paths start at the supposed classes, which lie in the folder `above`."""
    outer = sorted({path[0] for path in folders})
    inner = sorted({(path[0], name) for path in folders for name in path[1:] if name != path[0]})
    counts = Counter(folded(name) for name in [*outer, *(name for _, name in inner)])
    # `cat/images` beside `dog/images` can be read in one way only.
    has_choice = len({path[1:] for path in folders}) > 1
    repeated = sorted({name for _, name in inner if counts[folded(name)] > 1 and has_choice}, key=resembles_test)
    masks = [name for name in outer if (mask := _MASK.fullmatch(name)) and mask[1] in outer]
    masks += [name for top, name in inner if _MASK.fullmatch(name) and sum(path[0] == top for path in folders) > 1]
    trains = sorted({"/".join(path[:2]) for path in folders if len(path) > 2 and resembles_train(path[1])})
    odd = [name for name in outer if _NO_CLASS.fullmatch(folded(name))]
    odd = [] if [*map(folded, odd)] in (["train"], ["valid"]) else odd  # beside bus, or beside invalid
    if not (doubtful := list(dict.fromkeys(masks + odd + repeated + trains))):
        return

    answers = {answer(**{key: above + path}): "this folder holds the classes" for path in trains[:5]}
    if repeated and may_hold_test and not masks:
        train, test = next(filter(resembles_train, outer), "*"), next(filter(resembles_test, outer), outer[-1])
        rest = {} if set(repeated) <= set(outer) else {"train": above + train}
        answers[answer(**rest, test=above + test)] = f"the classes are {first_few(repeated)}; test on {test}"
    if repeated and not masks:
        answers[answer(**{key: above + "*"})] = f"the classes are {first_few(repeated)}, from all the folders"
    for name in repeated[:3]:
        answers[answer(**{key: f"{above}{CLASS}/{name}"})] = f"the classes are {first_few(outer)}; use only {name}"
    unwanted = sorted({*masks} or {*odd} or {top for top, name in inner if name in outer})
    if unwanted:
        answers[answer(exclude=unwanted)] = "leave out the folders with these names"
    answers[answer(**{key: above + CLASS})] = f"the classes are {first_few(outer)}, with all the images below them"
    where = above or "the top folder"
    question = ask(f"It is not clear which folders in {where} are classes, because of {first_few(doubtful)}.", answers)
    raise NoClassFoldersError(question) if len(outer) - len(odd) < 2 and not repeated else question


def check_no_mask_files(images: list[str]) -> None:
    """`7_mask.png` beside `7.jpg` may be a mask, but `mustang_gt.jpg` beside `mustang.jpg` is a car."""
    stems = {splitext(image)[0] for image in images}
    masks = {image: mask for image in images if (mask := _MASK.fullmatch(splitext(image)[0])) and mask[1] in stems}
    if masks:
        patterns = sorted({f"*{mask[2]}{mask[3]}{'*' if mask[4] else '.*'}" for mask in masks.values()})
        raise ask(
            f"{first_few(list(masks))} may be masks of the images beside them.",
            {answer(exclude=patterns): "leave out the files with such a name", answer(exclude=NONE): "keep them"},
        )
