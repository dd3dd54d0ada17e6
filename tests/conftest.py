import os
from pathlib import Path

import pytest

# Tests run side by side, and their tensors are small. Set before torch is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = os.environ.get("OQC_DATA_DIR")


@pytest.fixture(scope="session")
def real_data_dir():
    if not REAL_DATA or not Path(REAL_DATA).is_dir():
        pytest.skip("needs real data: set OQC_DATA_DIR to a folder with CIFAR-100 and TinyImageNet")
    return Path(REAL_DATA)
