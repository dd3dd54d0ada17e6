"""Models and datasets by the names that the command line uses."""

from collections.abc import Sequence
from pathlib import Path

from oqc.config.compose import compose_dataset, compose_settings
from oqc.config.overrides import listed
from oqc.tasks import task_for
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.data.dataset import Dataset
from oqc.tasks.images.data.load import load


def create_model(
    ffn: str = "oqc_lr",
    model: str = "deep_vit",
    dataset: str = "cifar100",
    overrides: Sequence[str] = (),
    *,
    adapter: str | None = None,
) -> Classifier:
    """A new, parameter-matched model for the dataset's images and classes. Seed it with `torch.manual_seed`.

    With `adapter`, a pretrained backbone with that adapter instead.
    """
    # The defaults are the config's own, and naming them beside an adapter would be refused.
    chosen = {"ffn": (ffn, "oqc_lr"), "model": (model, "deep_vit"), "adapter": (adapter, None)}
    groups = [f"{group}={name}" for group, (name, default) in chosen.items() if name != default]
    return task_for(compose_settings([*groups, f"dataset={dataset}", *listed(overrides)])).build()


def load_dataset(name: str, data_dir: Path | str | None = None, overrides: Sequence[str] = ()) -> Dataset:
    """`.classes`, and `.train` and `.test`, each with `.images` (uint8, N×3×H×W) and `.labels`."""
    settings, default_dir = compose_dataset(name, listed(overrides))
    return load(settings, default_dir if data_dir is None else Path(data_dir).expanduser(), verbose=True)
