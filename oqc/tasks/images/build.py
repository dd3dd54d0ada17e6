"""A model from its settings: a new one, or the trained one of a finished run."""

from pathlib import Path
from typing import Any

from oqc.config.adapter import AdapterSettings, local_folder
from oqc.config.settings import ImageSettings
from oqc.errors import OQCError
from oqc.models.seeding import seeded
from oqc.models.weights import Weights
from oqc.records.folder import RunFolder
from oqc.tasks.images.adapted_classifier import Backbone, adapt
from oqc.tasks.images.backbones import load_backbone
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.deep_vit import build_deep_vit
from oqc.tasks.images.pixels import Pixels
from oqc.tasks.images.weights import image_settings, load_weights


def build_model(settings: ImageSettings, classes: int, **vit: Any) -> Classifier:
    """A new model on the CPU, with weights from the global generator. `vit` goes to Deep-ViT's constructor."""
    if adapter := settings.adapter:
        return adapt(load_backbone(adapter.backbone_path or adapter.backbone, adapter.image_size), adapter, classes)
    assert settings.model and settings.ffn
    return build_deep_vit(settings.model, settings.ffn, classes, **{"img_size": settings.dataset.image_size} | vit)


def load_model(
    run_dir: Path | str, backbone: Path | str | None = None, *, allow_changed_code: bool = False
) -> Classifier:
    """The image model of a finished run. `oqc.load_model` describes the arguments."""
    run = RunFolder(Path(run_dir).expanduser())
    weights, settings = Weights(run), image_settings(run)
    with seeded(0):
        if adapter := settings.adapter:
            pretrained = _same_backbone(run, adapter, weights.facts["backbone"], backbone)
            model: Classifier = adapt(pretrained, adapter, len(weights.facts["classes"]))
        else:
            model = build_model(settings, len(weights.facts["classes"]))
    load_weights(weights, model, settings, allow_changed_code=allow_changed_code)
    return model.eval()


def _same_backbone(
    run: RunFolder, adapter: AdapterSettings, saved: dict[str, Any], given: Path | str | None
) -> Backbone:
    source: Path | str = adapter.backbone
    if given is not None:
        source = local_folder(given) or given
    elif adapter.backbone_path is not None:
        source = (run.path / saved.get("folder", adapter.backbone)).resolve()
        if not source.is_dir():
            raise OQCError(
                f"The backbone {adapter.backbone} is no longer where it was. Name its folder: --backbone DIR for "
                "oqc predict and oqc analyze, backbone=DIR for load_model."
            )
    backbone = load_backbone(source, saved["image_size"], Pixels(**saved.get("pixels", {})))
    if backbone.fingerprint != saved["fingerprint"]:
        raise OQCError(
            f"{source} is not the backbone that {run.path.name} was trained on: their weights differ. "
            f"Name the original {saved['name']}."
        )
    return backbone
