import gc

import pytest

from oqc.training.run import train
from tests.resilience.harness import computed, folder_of, small


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The small run, trained in one go."""
    settings = small(tmp_path_factory.mktemp("undisturbed"))
    train(settings)
    return folder_of(settings)


@pytest.fixture(scope="session")
def expected(undisturbed):
    return computed(undisturbed)


@pytest.fixture(autouse=True)
def quick_collections():
    """Every run ends with a full collection, which need not walk the libraries each time."""
    gc.freeze()
    yield
    gc.unfreeze()
