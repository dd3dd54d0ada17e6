"""A pretrained backbone under a new head."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from oqc.models.classifier import Classifier, Normalize


@dataclass(frozen=True)
class Backbone:
    network: nn.Module  # normalised images -> features, [batch, width]
    width: int
    image_size: int
    normalize: Normalize
    name: str
    fingerprint: str  # of its weights as published
    folder: Path | None


class TransformersFeatures(nn.Module):
    """A vision model of transformers as a function from images to features."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        self._has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        return output.last_hidden_state[:, 0] if self._has_class_token else output.last_hidden_state.mean(1)

    def no_weight_decay(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if "position_embedding" in name or name.endswith("_token")]


class AdaptedClassifier(Classifier):
    """Takes images of any size, and resizes and normalises them as the backbone needs."""

    def __init__(self, backbone: Backbone, classes: int, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.origin = backbone
        self.normalize = backbone.normalize
        self.backbone = backbone.network.eval()
        self.head = nn.Linear(backbone.width, classes)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        # Both only point into the backbone. The names of `trained` are ours, as the libraries rename theirs.
        self._blocks = blocks
        self.trained: dict[str, nn.Module] = {}

    @property
    def blocks(self) -> nn.Module:  # type: ignore[override]
        return nn.ModuleList(self._blocks)

    def saved_part(self) -> nn.Module:
        return nn.ModuleDict({"normalize": self.normalize, "head": self.head, **self.trained})

    def use_data(self, classes: Any, mean: Any, std: Any) -> None:
        """The backbone keeps the statistics that it was trained with."""
        self.classes = list(classes)

    def train(self, mode: bool = True) -> Self:
        """The backbone has no dropout and updates no statistics, even where its weights train.

        Either would also make the result depend on how a batch is split over steps and devices.
        """
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, images: Tensor, path_factors: Tensor | None = None) -> Tensor:
        images, size = self.normalize(images), self.origin.image_size
        if images.shape[-2:] != (size, size):
            images = F.interpolate(images, (size, size), mode="bicubic", antialias=max(images.shape[-2:]) > size)
        return self.head(self.backbone(images))
