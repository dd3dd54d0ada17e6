import pytest

from oqc.sweep.jobs import read_sweep


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file below configs/ of an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OQC_CONFIG_DIR", "")

    def write(name, content):
        (file := tmp_path / "configs" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def settings_of(words):
    return [job.settings for job in read_sweep(words.split(), multirun=True).jobs()]
