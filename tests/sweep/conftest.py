import pytest

from tests.resilience.conftest import expected, quick_collections, undisturbed  # noqa: F401


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OQC_CONFIG_DIR", "")  # restored afterwards, also when --config-dir sets it
    monkeypatch.setenv("OQC_CACHE_DIR", str(tmp_path / "cache"))
