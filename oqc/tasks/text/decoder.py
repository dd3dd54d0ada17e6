"""A pre-norm decoder over bytes, with RMSNorm and rotary positions. With `ffn=swiglu` it is a Llama."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.config.settings import FFNSettings, ModelSettings
from oqc.layers.init import init_by_fan_in, init_normal
from oqc.models.base import Model
from oqc.models.matching import ffn_factory, hidden_width

VOCABULARY = 256
_EPS = 1e-6
_ROTARY_BASE = 10_000
# On a CPU, batched products beat the fused attention kernel: on one block of tokens, and compiled in bfloat16 on more.
_BLOCK = 256
_MOST_BLOCKS = 8  # the memory that they need grows with the square of this


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        init_normal(self.qkv, std=0.02)
        init_normal(self.out, std=0.02)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in self.qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2))
        q, k = _rotated(q, cos, sin), _rotated(k, cos, sin)
        blocks = _MOST_BLOCKS if torch.compiler.is_compiling() and v.dtype == torch.bfloat16 else 1
        if x.device.type == "cpu" and x.shape[1] <= blocks * _BLOCK:
            mixed = attend_in_blocks(q, k, v)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


def attend_in_blocks(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention on [batch, heads, tokens, channels]. A block of queries skips the keys after its end."""
    mixed, end = [], 0
    for queries in q.split(_BLOCK, dim=2):
        start, end = end, end + queries.shape[2]
        future = torch.full((end - start, end), -torch.inf).triu(start + 1)
        scores = queries @ k[:, :, :end].mT * q.shape[-1] ** -0.5 + future
        mixed.append(scores.softmax(-1).to(v.dtype) @ v[:, :, :end])
    return torch.cat(mixed, dim=2)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Channel i of a head turns together with channel i of its second half."""
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class Block(nn.Module):
    mlp: nn.Module

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.attention = nn.RMSNorm(width, _EPS), Attention(width, heads)
        self.norm2 = nn.RMSNorm(width, _EPS)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), cos, sin)
        return x + self.mlp(self.norm2(x))


class Decoder(Model):
    """Maps bytes, as integers of shape [batch, tokens], to the logits of the byte after each: [batch, tokens, 256]."""

    def __init__(self, shape: ModelSettings, context: int, ffn: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.context, self._head_size = context, shape.width // shape.heads
        self.embedding = nn.Embedding(VOCABULARY, shape.width)
        self.blocks = nn.ModuleList(Block(shape.width, shape.heads) for _ in range(shape.depth))
        self.norm, self.head = nn.RMSNorm(shape.width, _EPS), nn.Linear(shape.width, VOCABULARY, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.02)
        init_by_fan_in(self.head)
        # The feed-forward layers come last, so that for one seed all variants start from the same other weights.
        for block in self.blocks.children():
            block.mlp = ffn()

    def no_weight_decay(self) -> list[str]:
        return ["embedding.weight"]

    def forward(self, text: Tensor) -> Tensor:
        x = self.embedding(text.long())
        positions = torch.arange(text.shape[1], device=x.device, dtype=torch.float32)
        channels = torch.arange(0, self._head_size, 2, device=x.device, dtype=torch.float32)
        angles = positions[:, None] * _ROTARY_BASE ** (-channels / self._head_size)
        cos, sin = angles.cos(), angles.sin()
        for block in self.blocks.children():
            x = block(x, cos, sin)
        return self.head(self.norm(x))


def build_decoder(shape: ModelSettings, ffn: FFNSettings, context: int) -> Decoder:
    make_ffn, bare = ffn_factory(ffn, shape.width, grid=None), partial(Decoder, shape, context, nn.Identity)
    hidden = hidden_width(shape, ffn, make_ffn, bare, torch.zeros(1, context, dtype=torch.long), context)
    model = Decoder(shape, context, lambda: make_ffn(hidden))
    model.hidden = hidden
    return model
