"""A pretrained backbone with a new classification head."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from oqc.adapters.backbone import adapt_backbone, transformer_blocks
from oqc.adapters.recipe import Recipe
from oqc.config.adapter import AdapterSettings
from oqc.errors import OQCError
from oqc.tasks.images.classifier import Classifier, Normalize
from oqc.tasks.images.pixels import Pixels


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
        self.origin, self.num_classes = backbone, classes
        self.normalize = Normalize(*(list(map(float, each)) for each in (backbone.pixels.mean, backbone.pixels.std)))
        self.backbone = backbone.network.eval()
        self.head = nn.Linear(backbone.width, classes)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        # Both refer to modules of the backbone. `trained` has its own names, because libraries rename their modules.
        self._blocks = blocks
        self.trained: dict[str, nn.Module] = {}

    @property
    def blocks(self) -> nn.Module:  # type: ignore[override]
        return nn.ModuleList(self._blocks)

    def saved_part(self) -> nn.Module:
        return nn.ModuleDict({"normalize": self.normalize, "head": self.head, **self.trained})

    def renamed(self, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors under today's names. LoRA once went through peft, which has names of its own."""
        ours = (name for name in self.state_dict() if ".adapter." in name)
        return {
            next(ours) if re.search(r"\.(adapter|lora_A|lora_B)\.", name) else name.replace(".base_layer.", "."): tensor
            for name, tensor in stored.items()
        }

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


@torch.inference_mode(False)
def adapt(backbone: Backbone, settings: AdapterSettings, classes: int) -> AdaptedClassifier:
    # The head is initialized first, so that all kinds of adapter get the same head from the same seed.
    model = AdaptedClassifier(backbone, classes, transformer_blocks(backbone.network))
    model.backbone.requires_grad_(settings.kind == "full")
    if settings.kind == "full":
        model.trained = {"backbone": model.backbone}
    elif kind := settings.adapter_kind:
        recipe = Recipe(kind, settings.options, settings.reduction_factor, settings.size, settings.layers)
        model.trained = adapt_backbone(model.backbone, recipe, tower="vision")

    unused = _unused_parameters(model)
    if unused and settings.kind != "full":
        name = next(iter(unused))
        raise OQCError(f"{backbone.name} never uses {name}, so it would not train. Choose another adapter or place.")
    for parameter in unused.values():  # such as a mask token; DDP would wait for its gradient
        parameter.requires_grad_(False)
    return model.train()


@torch.enable_grad()
def _unused_parameters(model: AdaptedClassifier) -> dict[str, nn.Parameter]:
    """The trainable parameters that the logits do not depend on."""
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    size = model.origin.image_size
    logits = model.eval()(torch.zeros(1, 3, size, size))
    gradients = torch.autograd.grad(logits.sum(), list(trainable.values()), allow_unused=True)
    return {name: trainable[name] for name, gradient in zip(trainable, gradients, strict=True) if gradient is None}
