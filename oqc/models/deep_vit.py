"""Deep-ViT: timm's pre-norm ViT with no class token, any feed-forward layer, and the paper's readout."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from oqc.models.classifier import Classifier, Normalize


class MaskedBlock(Block):
    """timm's block, with stochastic depth that can be drawn outside it."""

    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        if keep is None:
            return super().forward(x)
        x = x + keep[:, 0, None, None] * self.attn(self.norm1(x))  # keep: [batch, 2]
        return x + keep[:, 1, None, None] * self.mlp(self.norm2(x))


class DeepViT(VisionTransformer, Classifier):
    """features = mean(LayerNorm(h_L + sigmoid(γ)·h_{L−1})), or of h_L alone with `readout="last"`."""

    def __init__(self, *, ffn: Callable[[], nn.Module], readout: str, readout_init: float, **vit: Any) -> None:
        # The feed-forward layers come last. For one seed every variant then starts from the same weights
        # outside them, and timm never overwrites a layer's own initialisation.
        super().__init__(
            class_token=False,
            global_pool="avg",
            fc_norm=False,
            block_fn=MaskedBlock,
            mlp_layer=nn.Identity,
            **vit,
        )
        self.normalize = Normalize()
        self.readout_logit = nn.Parameter(torch.tensor([readout_init])) if readout == "penultimate" else None
        for block in self.blocks.children():
            block.mlp = ffn()
        self.drop_path_rates = [
            getattr(path, "drop_prob", 0.0)
            for block in self.blocks.children()
            for path in (block.drop_path1, block.drop_path2)
        ]

    def forward_features(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        # Contiguous, so that the first block sees what the others see and one compiled graph serves all.
        x = previous = self._pos_embed(self.patch_embed(self.normalize(images))).contiguous()
        for index, block in enumerate(self.blocks.children()):
            previous, x = x, block(x, None if keep is None else keep[:, 2 * index : 2 * index + 2].clone())
        if self.readout_logit is not None:
            x = x + torch.sigmoid(self.readout_logit) * previous
        return self.norm(x)

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(images, keep))
