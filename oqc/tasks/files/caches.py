"""Where the files go that oqc derives from a dataset."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path

from oqc.files import is_writable

CACHE_FOLDER = "oqc-cache"


def cache_folders(data_dir: Path) -> list[Path]:
    """Where a cache of `data_dir` may be. New files go into the first."""
    inside = data_dir / CACHE_FOLDER
    chosen = os.environ.get("OQC_CACHE_DIR")
    # Each data_dir has its own folder, so that their caches are never confused.
    outside = (Path(chosen).expanduser() if chosen else user_cache_path("oqc") / CACHE_FOLDER) / path_key(data_dir)
    return [inside, outside, data_dir] if not chosen and is_writable(inside) else [outside, inside, data_dir]


def path_key(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:12]
