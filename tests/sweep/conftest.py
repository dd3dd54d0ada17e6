from tests.resilience.conftest import expected, quick_collections, undisturbed  # noqa: F401
