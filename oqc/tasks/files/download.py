"""Downloading an official dataset from the first of its sources that works."""

import logging
import os
import shutil
import sys
import time
from pathlib import Path
from typing import cast

from oqc.errors import OQCError
from oqc.tasks.files.sources import HubFile, Published, Source, WebFile

log = logging.getLogger(__name__)

_LONGEST_WAIT = 300  # seconds. If a server asks for a longer wait, we try the next source


def download(official: Published, folder: Path, data_dir: Path) -> Path:
    """Put a verified copy into `folder`, and return its path. `data_dir` is where none was found."""
    # Hidden, so that half a source is never taken for a copy.
    staging = folder / f".{official.kind}-download"
    failures = []
    for source in official.sources:
        target = folder / _name_of(source, official.kind)
        staging.mkdir(parents=True, exist_ok=True)
        try:
            _refuse_to_replace(target)
            copy = _fetch(source, staging)
            _refuse_to_replace(target)  # minutes have passed
            return copy.rename(target)
        except Exception as error:  # the two clients and their HTTP libraries share no base class
            failures.append(f"  {source[0].origin}: {_cause(error)}")
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    simplest = min(reversed(official.sources), key=len)
    wanted = _name_of(simplest, official.kind)
    if len(simplest) > 1:
        wanted = f"a folder {wanted} with {' and '.join(file.name for file in simplest)}"
    raise OQCError(
        "\n".join(
            [
                f"{official.title} is not in {data_dir}, and could not be downloaded:",
                *failures,
                f"Run again with a network, put {wanted} into that folder, or set "
                "data_dir to a folder that has a copy. dataset=digits needs no download.",
            ]
        )
    )


def _name_of(source: Source, kind: str) -> str:
    """Several files get a folder, such as `cifar100-parquet`."""
    return source[0].name if len(source) == 1 else f"{kind}-{source[0].name.rpartition('.')[2]}"


def _fetch(source: Source, staging: Path) -> Path:
    """The source's one file, or the folder that its files share."""
    for file in source:
        size = f" ({file.megabytes} MB)" if file.megabytes else ""
        log.info("Downloading %s%s from %s", file.name, size, file.origin)
        path = _from_hub(file, staging) if isinstance(file, HubFile) else _from_web(file, staging)
    return path if len(source) == 1 else path.parent


def _from_hub(file: HubFile, staging: Path) -> Path:
    import pooch
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(file.repository, file.path, repo_type="dataset", revision=file.revision, local_dir=staging)
    if file.sha256 and pooch.file_hash(path, "sha256") != file.sha256:  # the hub's client checks only the size
        raise ValueError(f"the SHA256 hash of {file.name} is not the known one")
    return Path(path)


def _from_web(file: WebFile, staging: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # it would repeat our line
    store = pooch.Pooch(staging, "", {file.name: file.checksum}, urls={file.name: file.url}, retry_if_failed=2)
    path = Path(store.fetch(file.name, downloader=_get_patiently))
    path.chmod(staging.stat().st_mode & 0o666)  # pooch leaves it private, and a data folder may be shared
    return path


def _get_patiently(url: str, target: str, store: object) -> None:
    """Make one of pooch's attempts, and wait if the server asks for that. pooch itself would retry at once."""
    import pooch
    from requests import HTTPError, Response
    from urllib3 import Retry

    try:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty())(url, target, store)
    except HTTPError as error:
        wait = Retry().get_retry_after(cast(Response, error.response).raw) or 0
        if wait > _LONGEST_WAIT:
            raise TimeoutError(f"it asks for a wait of {wait / 60:.0f} minutes") from None
        if wait:
            log.info("%s asks for a wait of %.0f seconds", url, wait)
            time.sleep(wait)
        raise


def _refuse_to_replace(target: Path) -> None:
    if os.path.lexists(target):
        raise FileExistsError(f"{target} is in the way. Move or delete it")


def _cause(error: BaseException) -> str:
    """The innermost error, since the clients wrap "Connection refused" in several lines of advice."""
    while inner := error.__cause__ or (not error.__suppress_context__ and error.__context__):
        error = inner
    return (str(error) or type(error).__name__).splitlines()[0]
