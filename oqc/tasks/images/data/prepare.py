"""From settings to decoded pixels: take the cache, else decode a copy, else download one. Needs no torch."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from oqc.config.dataset import ImageDataSettings
from oqc.errors import OQCError
from oqc.files import is_writable
from oqc.tasks.files.archives import is_archive, open_archive
from oqc.tasks.files.caches import cache_folders, path_key
from oqc.tasks.files.download import download
from oqc.tasks.files.trees import Tree, folder_tree, signature
from oqc.tasks.images.data import cache
from oqc.tasks.images.data.cache import Decoded
from oqc.tasks.images.data.catalog import OFFICIAL
from oqc.tasks.images.data.copies import PARTS_OF_A_COPY, choose_copy, find_copies
from oqc.tasks.images.data.decode import DEFAULT_TEST_SHARE, check_decoded_size, decoding
from oqc.tasks.images.data.layouts.digits import read_digits
from oqc.tasks.images.data.listing import Listing, differences

log = logging.getLogger(__name__)

# All other keys of the dataset decide how the user's images are read, so their hash is part of the cache's name.
_UNHASHED_KEYS = {"kind", "name", "image_size", "path", "test_share", "fingerprint"}
# Raise this when the rules for reading them change. An older cache is then used only if its images are gone.
_READING_RULES = "3"


def prepare(settings: ImageDataSettings, data_dir: Path) -> Decoded:
    if settings.kind == "digits":  # too small to be worth a cache
        with decoding(read_digits(), settings, None) as (contents, chunks):
            return Decoded(contents, np.concatenate(list(chunks)), None)
    if settings.kind == "folder" and settings.path is None:
        raise OQCError("dataset=folder needs dataset.path=, a folder or an archive of your images.")
    return _Preparation(settings, data_dir).run()


class _Preparation:
    def __init__(self, settings: ImageDataSettings, data_dir: Path) -> None:
        self.settings = settings
        self.data_dir = data_dir.expanduser().absolute()
        self.official = OFFICIAL.get(settings.kind)
        self.folders = cache_folders(self.data_dir)
        self.folder = self.folders[0]
        parts = [settings.kind, f"{settings.image_size}px"]
        if settings.path:
            parts.append(path_key(settings.path))
        if not self.official:
            parts.append(f"test{settings.test_share or DEFAULT_TEST_SHARE}")
            if keys := settings.model_dump(exclude=_UNHASHED_KEYS, exclude_defaults=True):
                parts.append(hashlib.sha256(ascii(keys).encode()).hexdigest()[:8])
        self.file_name = f"{'-'.join(parts)}.v{cache.VERSION}.decoded"

    def run(self) -> Decoded:
        try:
            decoded = self._valid_cache()
            if decoded is None:
                with cache.locked(self.folder, self.settings.kind):
                    decoded = self._valid_cache() or self._build()  # the job before us may have built it
        except OSError as error:
            raise OQCError(
                f"Cannot prepare {self.settings.name} in {error.filename or self.folder}: "
                f"{error.strerror or error}. Free some space, or set OQC_CACHE_DIR to another folder."
            ) from error
        self._check_counts(self.data_dir / decoded.contents.source, decoded.contents.differences)
        return decoded

    def _copies(self) -> list[Path]:
        if self.settings.path:
            path = self.settings.path.resolve()
            return [path] if path.is_dir() or is_archive(path) else []
        assert self.official
        downloaded = [] if self.folder.parent == self.data_dir else find_copies(self.official, self.folder)
        return find_copies(self.official, self.data_dir) + downloaded

    def _prefixes(self, copy: Path) -> tuple[str, ...]:
        return PARTS_OF_A_COPY if copy == self.data_dir and not self.settings.path else ("",)

    def _signature(self, copy: Path) -> str:
        if self.official:
            return signature(copy, self._prefixes(copy))
        return _READING_RULES + "".join(map(signature, [copy, *self.settings.tables_outside.values()]))

    def _key(self, copy: Path) -> str:
        """The copy's path as text. It is relative if possible, so that data_dir can be moved."""
        path = copy.relative_to(self.data_dir) if copy.is_relative_to(self.data_dir) else copy
        return os.fsencode(path.as_posix()).decode(errors="replace")

    def _caches(self) -> Iterator[Decoded]:
        return filter(None, (cache.read_cache(folder / self.file_name) for folder in self.folders))

    def _valid_cache(self) -> Decoded | None:
        """A cache whose source is unchanged, or whose source is gone while no other copy exists."""
        copies = {self._key(copy): copy for copy in self._copies()}
        for decoded in self._caches():
            signatures = decoded.contents.signatures
            # A partial copy is in use only as long as no better one has appeared.
            watched = copies if decoded.contents.differences else copies.keys() & signatures.keys()
            if signatures == {key: self._signature(copies[key]) for key in watched}:
                return decoded
        return None if copies else self._cache_without_source()

    def _cache_without_source(self) -> Decoded | None:
        """A partial cache is skipped unless it is allowed, so that the complete dataset can be downloaded."""
        for decoded in self._caches():
            if self.settings.allow_partial or not decoded.contents.differences:
                log.info("%s is gone; using what was decoded from it, %s", decoded.contents.source, decoded.path)
                return decoded
        return None

    def _build(self) -> Decoded:
        # Taken before reading: a copy that changes meanwhile is then decoded again the next time.
        signatures = {copy: self._signature(copy) for copy in self._copies()}
        with ExitStack() as stack:
            chosen = self._choose(list(signatures), stack)
            if chosen is None:
                if decoded := self._cache_without_source():
                    return decoded
                copy = self._download()
                signatures = {copy: self._signature(copy)}
                chosen = self._choose([copy], stack)
                assert chosen, "a verified download has a known layout"
            source, listing = chosen
            different = differences(listing, self.official) if self.official else []
            if not self.settings.allow_partial:
                self._check_counts(source, different)  # before the long part

            log.info("Decoding %s images of %s, once", f"{len(listing.train) + len(listing.test):,}", source)
            contents, chunks = stack.enter_context(decoding(listing, self.settings, self.folder))
            contents.source, contents.differences = self._key(source), different
            watched = signatures if different else [source]
            contents.signatures = {self._key(copy): signatures[copy] for copy in watched}
            cache.write_cache(self.folder / self.file_name, contents, chunks)
        if decoded := cache.read_cache(self.folder / self.file_name):
            return decoded
        raise OQCError(f"Cannot read back {self.folder / self.file_name}. Set OQC_CACHE_DIR to another folder.")

    def _choose(self, copies: list[Path], stack: ExitStack) -> tuple[Path, Listing] | None:
        def open_copy(copy: Path) -> Tree:
            if copy.is_dir():
                return folder_tree(copy, self._prefixes(copy))
            return stack.enter_context(open_archive(copy, self.folder))

        if self.official:
            return choose_copy(self.official, copies, open_copy)
        from oqc.tasks.images.data.own.read import read_own  # it imports pandas, which is slow

        return (copies[0], read_own(open_copy(copies[0]), self.settings)) if copies else None

    def _download(self) -> Path:
        if self.settings.path or not self.official:
            wanted = self.official.title if self.official else "images"
            raise OQCError(f"dataset.path={self.settings.path} is not a folder or an archive of {wanted}.")
        if self.data_dir.is_file():
            raise OQCError(f"data_dir={self.data_dir} is a file. Set it to the folder that holds the data.")
        count = self.official.classes * (self.official.train_per_class + self.official.test_per_class)
        check_decoded_size(count, self.settings.image_size, self.folder)
        folder = self.data_dir if is_writable(self.data_dir) else self.folder
        return download(self.official, folder, self.data_dir)

    def _check_counts(self, source: Path, different: list[str]) -> None:
        if not (self.official and different):
            return
        if not self.settings.allow_partial:
            listed = "".join(f"\n  {difference}" for difference in different)
            raise OQCError(
                f"{source} differs from the official {self.official.title}:{listed}\n"
                "Use a complete copy, or pass dataset.allow_partial=true; runs are then labelled as partial."
            )
        log.warning("Using a partial %s: %s", self.official.title, "; ".join(different))
