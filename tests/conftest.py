import logging
import os
from pathlib import Path

import pytest

# Tests run side by side, and their tensors are small. Set before torch is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = os.environ.get("OQC_DATA_DIR")


@pytest.fixture(scope="session", autouse=True)
def private_data_folders(tmp_path_factory):
    """No test, and no process that one starts, sees the user's data or cache unless it asks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OQC_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OQC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def fresh_log():
    """A command sets our logger up, which would change what later tests capture."""
    yield
    logging.getLogger("oqc").setLevel(logging.NOTSET)
    logging.getLogger("oqc").handlers.clear()


@pytest.fixture(scope="session")
def real_data_dir(tmp_path_factory):
    """Links to what $OQC_DATA_DIR holds, without its caches. What a test writes lands beside the links."""
    if not REAL_DATA or not Path(REAL_DATA).is_dir():
        pytest.skip("needs real data: set OQC_DATA_DIR to a folder with CIFAR-100 and TinyImageNet")
    folder = tmp_path_factory.mktemp("real-data")
    for path in Path(REAL_DATA).resolve().iterdir():
        if not (path.name.startswith((".", "oqc-cache")) or path.suffix == ".decoded"):
            (folder / path.name).symlink_to(path)
    return folder
