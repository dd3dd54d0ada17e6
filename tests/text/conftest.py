import numpy as np
import pytest

from oqc.config.compose import compose_settings

SMALL = ("model=tiny", "model.depth=1", "model.width=32", "model.heads=2", "model.match_tolerance=0.05")


@pytest.fixture
def book(tmp_path):
    """3,001 random letters."""
    (path := tmp_path / "book.txt").write_bytes(np.random.default_rng(0).integers(97, 123, 3001, np.uint8).tobytes())
    return path


@pytest.fixture
def words(book, tmp_path):
    """The overrides of a quick run on the book."""
    data = ("dataset=text", f"dataset.path={book}", "dataset.context=16")
    return [*SMALL, *data, f"output_dir={tmp_path / 'runs'}", "precision=float32", "compile=false", "device=cpu"]


@pytest.fixture
def settings(words):
    return lambda *overrides: compose_settings([*words, *overrides])
