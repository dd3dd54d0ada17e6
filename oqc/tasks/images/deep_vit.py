"""Deep-ViT: timm's pre-norm ViT with no class token, any feed-forward layer, and the paper's readout."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from timm.layers import to_2tuple
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from oqc.config.settings import FFNSettings, ViTSettings
from oqc.layers.init import init_by_fan_in
from oqc.models.matching import ffn_factory, hidden_width
from oqc.models.token_grid import follow_grid
from oqc.tasks.images.classifier import Classifier, Normalize


class MaskedBlock(Block):
    """timm's block, with stochastic depth that can be drawn outside it."""

    def forward(self, x: Tensor, path_factors: Tensor | None = None, **attention: Any) -> Tensor:
        if path_factors is None:
            return super().forward(x, **attention)
        first, second = path_factors[:, :, None, None].unbind(1)
        x = x + first * self.ls1(self.attn(self.norm1(x), **attention))
        return x + second * self.ls2(self.mlp(self.norm2(x)))


class DeepViT(VisionTransformer, Classifier):
    """features = mean(LayerNorm(h_L + sigmoid(γ)·h_{L−1})), or of h_L alone with `readout="last"`."""

    if TYPE_CHECKING:  # the attributes that timm defines

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, *, ffn: Callable[[], nn.Module], readout: str, readout_init: float, **vit: Any) -> None:
        # The feed-forward layers come last. For one seed every variant then starts from the same weights
        # outside them, and timm never overwrites a layer's own initialisation.
        pooling = {"class_token": False, "global_pool": "avg", "fc_norm": False}
        super().__init__(block_fn=MaskedBlock, mlp_layer=nn.Identity, **(pooling | vit))
        # timm's std of 0.02 suits a width near 768. On narrower features the logits take epochs to grow.
        init_by_fan_in(self.head)
        self.normalize = Normalize()
        self.readout_logit = nn.Parameter(torch.tensor([readout_init])) if readout == "penultimate" else None
        for block in self.blocks.children():
            block.mlp = ffn()
        follow_grid(self)
        self.drop_path_rates = [
            getattr(path, "drop_prob", 0.0)
            for block in self.blocks.children()
            for path in (block.drop_path1, block.drop_path2)
        ]

    def forward_features(self, images: Tensor, path_factors: Tensor | None = None) -> Tensor:
        x = self.norm_pre(self.patch_drop(self._pos_embed(self.patch_embed(self.normalize(images)))))
        # Contiguous, so that the first block sees what the others see and one compiled graph serves all.
        x = previous = x.contiguous()
        for index, block in enumerate(self.blocks.children()):
            own = None if path_factors is None else path_factors[:, 2 * index : 2 * index + 2].clone()
            previous = x
            x = checkpoint(block, x, own, use_reentrant=False) if self.grad_checkpointing else block(x, own)
        if self.readout_logit is not None:
            x = x + torch.sigmoid(self.readout_logit) * previous
        return self.norm(x)

    def forward(self, images: Tensor, path_factors: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(images, path_factors))


def build_deep_vit(model: ViTSettings, ffn: FFNSettings, classes: int, **vit: Any) -> DeepViT:
    arguments: dict[str, Any] = {
        "patch_size": model.patch_size,
        "num_classes": classes,
        "embed_dim": model.width,
        "depth": model.depth,
        "num_heads": model.heads,
        "drop_path_rate": model.drop_path,
        "readout": model.readout,
        "readout_init": model.readout_init,
    } | vit
    image, patch = to_2tuple(arguments["img_size"]), to_2tuple(arguments["patch_size"])
    grid = (image[0] // patch[0], image[1] // patch[1])
    make_ffn = ffn_factory(ffn, model.width, grid)
    backbone = partial(DeepViT, **arguments)
    example = torch.zeros(1, arguments.get("in_chans", 3), *image)
    hidden = hidden_width(model, ffn, make_ffn, partial(backbone, ffn=nn.Identity), example, grid[0] * grid[1])
    built = backbone(ffn=lambda: make_ffn(hidden))
    built.hidden = hidden
    return built
