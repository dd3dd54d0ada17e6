"""Downloads that resume, retry, move on to the next source, and are verified."""

import hashlib
import logging
import shutil
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tqdm import tqdm

from oqc.data.catalog import Official, RemoteFile
from oqc.errors import OQCError

log = logging.getLogger(__name__)

RETRY_PAUSES = (0.5, 2.0)  # seconds; an attempt that gets further starts them again
TIMEOUT = 30


class _SourceFailed(Exception):
    pass


def download(official: Official, folder: Path, data_dir: Path) -> Path:
    """Put a verified copy into `folder`, and return its path. `data_dir` is where none was found."""
    # Hidden, so that half a source is never taken for a copy.
    staging = folder / f".{official.kind}-download"
    staging.mkdir(parents=True, exist_ok=True)
    failures = []
    for source in official.sources:
        try:
            for remote in source:
                log.info("Downloading %s (%.0f MB)", remote.url, remote.size / 1e6)
                _fetch(remote, staging / remote.name)
        except _SourceFailed as failure:
            failures.append(f"  {failure}")
            continue
        target = folder if len(source) == 1 else folder / f"{official.kind}-parquet"
        target.mkdir(exist_ok=True)
        for remote in source:
            (staging / remote.name).replace(target / remote.name)
        shutil.rmtree(staging)
        return target / source[0].name if len(source) == 1 else target

    if not any(staging.iterdir()):
        staging.rmdir()
    raise OQCError(
        "\n".join(
            [
                f"{official.title} is not in {data_dir}, and could not be downloaded:",
                *failures,
                f"Run again with a network, put {official.sources[-1][0].name} into that folder, or set "
                "data_dir to a folder that has a copy. dataset=digits needs no download.",
            ]
        )
    )


def _fetch(remote: RemoteFile, path: Path) -> None:
    pauses, furthest = list(RETRY_PAUSES), _size(path)
    while True:
        resumed = _size(path) > 0
        problem = _continue(remote, path) if _size(path) < remote.size else None
        if problem is None:
            if _matches(remote, path):
                return
            path.unlink()
            problem = "the file does not have the expected checksum"
            if not resumed:  # else the earlier part may have been at fault
                raise _SourceFailed(f"{remote.url}: {problem}")
        if _size(path) > furthest:
            pauses, furthest = list(RETRY_PAUSES), _size(path)
        if not pauses:
            raise _SourceFailed(f"{remote.url}: {problem}")
        time.sleep(pauses.pop(0))


def _continue(remote: RemoteFile, path: Path) -> str | None:
    """Fetch what `path` lacks. Returns a problem that is worth a retry; errors of the disk pass through."""
    have = _size(path)
    headers = {"User-Agent": "oqc"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(Request(remote.url, headers=headers), timeout=TIMEOUT)
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            path.unlink(missing_ok=True)
        elif error.code < 500 and error.code not in (
            HTTPStatus.REQUEST_TIMEOUT,
            HTTPStatus.TOO_MANY_REQUESTS,
        ):
            raise _SourceFailed(f"{remote.url}: {error}") from error
        return str(error)
    except (OSError, HTTPException) as error:
        return str(error.reason if isinstance(error, URLError) else error)

    if response.status != HTTPStatus.PARTIAL_CONTENT:  # the server sends the whole file
        have = 0
    with response:
        # Checked first, so that a login page of the network does not replace what is there already.
        if response.length is not None and have + response.length != remote.size:
            raise _SourceFailed(f"{remote.url}: it has {have + response.length:,} bytes, not {remote.size:,}")
        bar = tqdm(
            desc=remote.name,
            total=remote.size,
            initial=have,
            unit="B",
            unit_scale=True,
            leave=False,
            disable=None,
        )
        with bar, path.open("ab" if have else "wb") as file:
            while have < remote.size:
                try:
                    block = response.read1(min(1 << 18, remote.size - have))
                except (OSError, HTTPException) as error:
                    return str(error)
                if not block:
                    return f"the connection closed after {have:,} of {remote.size:,} bytes"
                have += file.write(block)
                bar.update(len(block))
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _matches(remote: RemoteFile, path: Path) -> bool:
    algorithm, _, expected = remote.checksum.partition(":")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest() == expected
