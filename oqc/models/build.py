"""Settings -> model."""

from typing import Any

from oqc.config.settings import Settings
from oqc.models.adapting import adapt
from oqc.models.backbones import load_backbone
from oqc.models.classifier import Classifier
from oqc.models.matched import build_deep_vit, seeded

__all__ = ["build_model", "seeded"]


def build_model(settings: Settings, classes: int, **vit: Any) -> Classifier:
    """A new model on the CPU, with weights from the global generator. `vit` goes to Deep-ViT's constructor."""
    if (adapter := settings.adapter) is None:
        return build_deep_vit(settings, classes, **vit)
    return adapt(load_backbone(adapter.backbone_path or adapter.backbone, adapter.image_size), adapter, classes)
