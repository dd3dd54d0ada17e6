"""Models and datasets by the names that the command line uses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oqc.config.compose import compose_dataset, compose_settings, stored_settings
from oqc.config.overrides import listed
from oqc.config.settings import TextSettings
from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.tasks import task_for
from oqc.tasks.images import build
from oqc.tasks.images.data.dataset import Dataset
from oqc.tasks.images.data.load import load
from oqc.tasks.text.trained import load_decoder


def create_model(
    ffn: str = "oqc_lr",
    model: str = "deep_vit",
    dataset: str = "cifar100",
    overrides: Sequence[str] = (),
    *,
    adapter: str | None = None,
) -> Any:
    """A new, parameter-matched model for the dataset. Seed it with `torch.manual_seed`.

    With `adapter`, a pretrained backbone with that adapter instead.
    """
    # The defaults are the config's own, and naming them beside an adapter would be refused.
    chosen = {"ffn": (ffn, "oqc_lr"), "model": (model, "deep_vit"), "adapter": (adapter, None)}
    groups = [f"{group}={name}" for group, (name, default) in chosen.items() if name != default]
    return task_for(compose_settings([*groups, f"dataset={dataset}", *listed(overrides)])).build()


def load_model(run_dir: Path | str, backbone: Path | str | None = None, *, allow_changed_code: bool = False) -> Any:
    """The trained model of a finished run, on the CPU and in evaluation mode.

    An image model takes uint8 images [batch, 3, height, width] and normalises them itself. `model.classes` names its
    logits. A text model takes bytes as integers [batch, tokens], and gives the logits of the byte after each.
    For an adapter run, `backbone` says where its backbone is now: a folder or a name. A run whose code now computes
    something else is refused, unless `allow_changed_code`.
    """
    run = RunFolder(Path(run_dir).expanduser())
    run.read_result()  # its message says best what is wrong with a folder
    settings = stored_settings(run.read_config())
    if backbone is not None and settings.adapter is None:
        raise OQCError(f"{run.path} is not an adapter run, so it takes no backbone.")
    if isinstance(settings, TextSettings):
        return load_decoder(run, settings, allow_changed_code=allow_changed_code)
    return build.load_model(run.path, backbone, allow_changed_code=allow_changed_code)


def load_dataset(name: str, data_dir: Path | str | None = None, overrides: Sequence[str] = ()) -> Dataset:
    """`.classes`, and `.train` and `.test`, each with `.images` (uint8, N×3×H×W) and `.labels`."""
    settings, default_dir = compose_dataset(name, listed(overrides))
    return load(settings, default_dir if data_dir is None else Path(data_dir).expanduser(), verbose=True)
