"""Probes of the code that is particular to images. `oqc.models.probe` says how probes are taken."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.config.settings import FFNSettings, ImageSettings, ViTSettings
from oqc.models.matching import ffn_factory
from oqc.models.probe import (
    GENERATORS,
    LayerUnderProbe,
    exact,
    filled,
    flat,
    gradients,
    identity_of,
    noise,
    probe_weight_decay,
    summary,
)
from oqc.models.seeding import seeded
from oqc.records.code import Probes, probe_key
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.data.batches import TrainBatches
from oqc.tasks.images.data.dataset import Split
from oqc.tasks.images.deep_vit import build_deep_vit
from oqc.tasks.images.drop_path import drop_path_factors


def layer_of(settings: ImageSettings, hidden: int, classes: int) -> LayerUnderProbe:
    assert settings.model and settings.ffn
    width, side = settings.model.width, settings.dataset.image_size // settings.model.patch_size
    factory = partial(ffn_factory(settings.ffn, width, (side, side)), hidden)
    conditions = [identity_of(settings, "ffn.", "model."), side, [classes, width]]
    return LayerUnderProbe(factory, (2, side * side, width), conditions)


def probe_outputs(settings: ImageSettings, model: Classifier) -> Probes:
    """Probe the forward pass, which decides whether stored weights still mean the same. `model` is left as it is."""
    size, head = settings.dataset.image_size, list(next(model.head.parameters()).shape)
    if settings.adapter:
        return _adapter(settings, model, head)
    assert settings.model and model.hidden
    patch = settings.model.patch_size
    with torch.no_grad(), exact():
        backbone = {
            probe_key("backbone"): summary(filled(each).eval()(_images(2, 4)) for each in _backbones()),
            probe_key("backbone", size, patch): summary([filled(_backbones(size, patch)[0]).eval()(_images(1, size))]),
        }
    return layer_of(settings, model.hidden, head[0]).outputs() | backbone


def probe_learning(settings: ImageSettings, model: Classifier) -> Probes:
    """Probe what else a Deep-ViT's training depends on."""
    if not model.hidden:
        return {}
    layer, backbone = layer_of(settings, model.hidden, model.num_classes), _backbones()[0]
    with exact():
        weights = summary([flat(backbone.parameters())])
        factors = noise(2, len(backbone.drop_path_rates))
        logits = filled(backbone).train()(_images(2, 4), factors)
        backward = summary([gradients(logits, backbone.parameters()), torch.tensor(backbone.drop_path_rates)])
    return {
        **layer.learning(),
        **probe_weight_decay(model, layer.conditions),
        probe_key("backbone", "in training"): backward,
        probe_key("backbone's start", GENERATORS): weights,
    }


def probe_augmentation(settings: ImageSettings) -> Probes:
    """Probe at one size for all runs, and at the run's own size, where a small shift is more than a pixel."""
    augment, size = settings.augment.model_dump(exclude={"name"}), settings.dataset.image_size

    def epoch(images: Tensor) -> Any:
        split, facts = Split(images, torch.arange(64) % 3), {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.25, 0.3)}
        cpu = torch.device("cpu")
        return TrainBatches(split, settings.augment, classes=3, batch_size=16, seed=0, device=cpu, **facts).epoch(1)

    with exact():
        images, targets = zip(*epoch(_images(64, 8)), strict=True)
        small = summary([flat(images), flat(targets), drop_path_factors([0.1, 0.5], 0, 1, 2, 16)])
        pooled = [F.adaptive_avg_pool2d(batch, 8) for batch, _ in epoch(_images(4, size).repeat(16, 1, 1, 1))]
        return {
            probe_key("augmentation", augment, GENERATORS): small,
            probe_key("augmentation", augment, size, GENERATORS): summary([flat(pooled)]),
        }


def _backbones(size: int = 4, patch: int = 2) -> list[Classifier]:
    """Build tiny backbones. By default they are the same for every run, so that any two rows can be compared."""
    ffn = FFNSettings.model_validate({"name": "probe", "_target_": "torch.nn.Identity", "hidden": 1})
    shape = {"depth": 2, "width": 8, "heads": 2, "patch_size": patch, "mlp_ratio": 1, "match_tolerance": 1}
    shared: dict[str, Any] = shape | {"name": "probe", "readout_init": -2, "drop_path": 0.1}
    models = [ViTSettings(**shared, readout="penultimate"), ViTSettings(**shared, readout="last")]
    with seeded(0):
        return [build_deep_vit(model, ffn, 3, img_size=size) for model in models]


@torch.no_grad()
def _adapter(settings: ImageSettings, model: Any, head: list[int]) -> Probes:
    """The backbone keeps its pretrained weights, which its own fingerprint covers."""
    assert settings.adapter
    model, conditions, size = deepcopy(model).eval(), identity_of(settings, "adapter."), settings.dataset.image_size
    with exact():
        filled(nn.ModuleList([model.head, *([] if settings.adapter.kind == "full" else model.trained.values())]))
        resized = model.origin.pixels.arranged(model.normalize(_images(1, size)), model.origin.image_size)
        return {
            probe_key("adapter", conditions, head): summary([model(_images(2, 4)[:1])]),
            probe_key("resizing", conditions, size): summary([resized]),
        }


def _images(count: int, size: int) -> Tensor:
    return (noise(count, 3, size, size) * 64 + 128).clamp(0, 255).to(torch.uint8)
