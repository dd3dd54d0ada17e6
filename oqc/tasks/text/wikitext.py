"""WikiText-2 (Merity et al. 2016), in the release with `<unk>`. Its files are known by their checksums."""

import hashlib
import logging
import re
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import gettempdir

from oqc.errors import OQCError
from oqc.files import is_writable
from oqc.tasks.files.archives import is_archive, open_archive
from oqc.tasks.files.caches import cache_folders
from oqc.tasks.files.download import download
from oqc.tasks.files.sources import Published, WebFile
from oqc.tasks.files.trees import folder_tree
from oqc.tasks.text.corpus import Corpus, Text

log = logging.getLogger(__name__)

TRAIN_BYTES = 10_797_148
DIGESTS = {
    "train": "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f",
    "test": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
}
FINGERPRINT = hashlib.sha256("".join(DIGESTS.values()).encode()).hexdigest()[:16]

_FOLDER = (
    "https://raw.githubusercontent.com/pytorch/examples/d5678bc8ac0cdd79dbd5e44d4130271018bcec4e"
    "/word_language_model/data/wikitext-2"
)
_FILES = tuple(
    WebFile(f"{_FOLDER}/{split}.txt", megabytes, f"sha256:{DIGESTS[split]}")
    for split, megabytes in (("train", 11), ("test", 1))
)
WIKITEXT2 = Published("wikitext2", "WikiText-2", (_FILES,))


def read_wikitext(path: Path | None, data_dir: Path) -> Corpus:
    if corpus := find_wikitext(path, data_dir):
        return corpus
    if path:
        raise OQCError(f"dataset.path={path} holds no exact copy of WikiText-2. For another text, use dataset=text.")
    corpus = _read(download(WIKITEXT2, _download_folder(data_dir), data_dir))
    assert corpus, "a download is verified"
    return corpus


def find_wikitext(path: Path | None, data_dir: Path) -> Corpus | None:
    """Without `path`, look at `data_dir` and at whatever in it is named after the dataset."""
    folders = dict.fromkeys([data_dir, _download_folder(data_dir)])
    near = (each for folder in folders for each in (folder, *sorted(folder.glob("*"))))
    copies = [path] if path else [each for each in near if "wikitext2" in re.sub(r"[\W_]", "", each.name.lower())]
    return next(filter(None, (_read(copy) for copy in copies if copy.is_dir() or is_archive(copy))), None)


def _download_folder(data_dir: Path) -> Path:
    return data_dir if is_writable(data_dir) else cache_folders(data_dir)[0]


@cache
def _read(copy: Path) -> Corpus | None:
    with nullcontext(folder_tree(copy)) if copy.is_dir() else open_archive(copy, Path(gettempdir())) as tree:
        contents = (tree.read(name) for name in tree.names if any(split in name for split in DIGESTS))
        found = {hashlib.sha256(content).hexdigest(): content for content in contents}
    if not all(digest in found for digest in DIGESTS.values()):
        log.warning("%s is passed over, because its files differ from those of WikiText-2.", copy)
        return None
    train, test = (Text.of(found[digest]) for digest in DIGESTS.values())
    return Corpus(train, test, FINGERPRINT, "the dataset's own split")
