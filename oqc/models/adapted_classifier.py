"""A pretrained backbone under a new head."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from oqc.models.classifier import Classifier, Normalize
from oqc.models.pixels import Pixels


@dataclass(frozen=True)
class Backbone:
    network: nn.Module  # normalised images -> features, [batch, width]
    width: int
    image_size: int
    pixels: Pixels
    name: str
    fingerprint: str  # of its weights as published
    folder: Path | None


class TransformersFeatures(nn.Module):
    """A vision model of transformers as a function from images to features."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        arguments = inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in arguments else {}
        self._has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
        # A masked autoencoder hides most patches and shuffles the rest by `noise`, also in evaluation.
        self._shuffles = model.config.model_type == "vit_mae"
        if self._shuffles:
            model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self._options)
        if self._shuffles:
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).expand(images.shape[0], -1)
        output = self.model(pixel_values=images, **options)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        if (states := output.last_hidden_state).ndim == 4:  # a map, with its channels first
            token = getattr(output, "cls_token_value", None)
            return states.mean((2, 3)) if token is None else token[:, 0]
        return states[:, 0] if self._has_class_token else states.mean(1)

    def no_weight_decay(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if "position_embedding" in name or name.endswith("_token")]


class AdaptedClassifier(Classifier):
    """Takes images of any size, and resizes and normalises them as the backbone needs."""

    def __init__(self, backbone: Backbone, classes: int, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.origin = backbone
        self.normalize = Normalize(*(list(map(float, each)) for each in (backbone.pixels.mean, backbone.pixels.std)))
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
        images = self.origin.pixels.arranged(self.normalize(images), self.origin.image_size)
        return self.head(self.backbone(images))
