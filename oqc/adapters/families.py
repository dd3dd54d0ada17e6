"""What the model families call their parts, for the questions that structure cannot answer.

Shapes do not tell a query from a key, or self-attention from cross-attention. To support a new family, add its names.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from string import digits

from torch import nn


@dataclass(frozen=True)
class Role:
    attributes: tuple[str, ...]  # whole words of the attribute's name: "attn" covers `self_attn` and `attn2`
    classes: tuple[str, ...] = ()  # parts of the class's name: "Attention" covers `BertAttention`

    def fits(self, path: str, module: nn.Module | None = None) -> bool:
        words = _words(path)
        if any(f"_{attribute}_" in words for attribute in self.attributes):
            return True
        return module is not None and any(part in type(module).__name__ for part in self.classes)


def _words(path: str) -> str:
    """Puts an underscore around each word: "layer.0.SelfAttention" gives "_layer__self_attention_"."""
    spaced = "".join(f"_{b}" if a.islower() and b.isupper() else b for a, b in pairwise(f"_{path}_"))
    return "_" + "_".join(word.rstrip(digits) for word in spaced.lower().replace(".", "_").split("_"))


ATTENTION = Role(("attn", "attention", "att", "mha", "mhsa", "msa"), ("Attention", "Attn"))
CROSS_ATTENTION = Role(
    ("cross", "crossattention", "encoder_attn", "encoder_attention", "enc_dec", "encdec"), ("Cross",)
)
FEED_FORWARD = Role(
    ("mlp", "ffn", "ff", "feed_forward", "feedforward", "moe"),
    ("MLP", "Mlp", "FFN", "FeedForward", "MoE", "Moe"),
)
EXPERTS = Role(("expert", "experts"))

# Arguments through which a sublayer receives the residual that it adds, as in BLOOM and BERT.
RESIDUAL_ARGUMENT = Role(("residual", "resid", "input_tensor", "shortcut", "skip", "identity"))

# Feed-forward layers made of convolutions, which take tokens with their channels last but cannot run by themselves.
CONVOLUTIONAL_FEED_FORWARD = ("VitsFeedForward",)

# Classes that may multiply by the weight of a linear layer without calling the layer. A trial does not always show it.
USES_WEIGHTS_DIRECTLY = (
    "BambaMixer",
    "BloomAttention",
    "BloomMLP",
    "EvaAttention",
    "FalconH1Mixer",
    "FalconMambaMixer",
    "GraniteMoeHybridMambaLayer",
    "JambaMambaMixer",
    "Mamba2Mixer",
    "MambaMixer",
    "NemotronHMamba2Mixer",
    "ShiftedWindowAttention",
    "ShiftedWindowAttention3d",
    "ShiftedWindowAttentionV2",
    "WavLMAttention",
    "Zamba2MambaMixer",
)
# A class of these libraries that is not listed above is taken to call its layers.
LIBRARIES = ("torch", "torchvision", "timm", "transformers", "oqc")


def is_users(module: object) -> bool:
    return type(module).__module__.partition(".")[0] not in LIBRARIES


# DeepSeek's sparse attention selects tokens with an indexer, through which no gradient flows.
NOT_TRAINABLE = ("indexer",)


def _spellings(*stems: str) -> frozenset[str]:
    """For "q", these include Llama's `q_proj` and `wq`, DistilBERT's `q_lin`, and `to_q` of diffusers."""
    prefixes = ("", "w", "w_", "to_", "linear_", "projection_")
    suffixes = ("", "_proj", "_lin", "_linear", "_net", "_layer", "_head")
    return frozenset(map("".join, product(prefixes, stems, suffixes)))


_FUSED_QKV = ("qkv", "c_attn", "query_key_value", "in", "att", "mixed_qkv")
_FUSED_KV = ("kv", "kv_b", "key_value")
PROJECTIONS = {
    "query": _spellings("q", "query", "q_b", "qk", *_FUSED_QKV),
    "key": _spellings("k", "key", "qk", *_FUSED_KV, *_FUSED_QKV),
    "value": _spellings("v", "value", *_FUSED_KV, *_FUSED_QKV),
    "output": _spellings("o", "out", "output", "proj", "projection", "dense", "c_proj"),
}
# Outside attention, `in_proj` and the like are common too. These names occur only within it.
ONLY_IN_ATTENTION = _spellings("q", "query", "qkv")


def is_projection(path: str, role: str) -> bool:
    """A layer within a `Sequential`, such as `to_out.0`, goes by the name of the `Sequential`."""
    names = [name for name in path.lower().split(".") if not name.isdigit()]
    return bool(names) and names[-1] in PROJECTIONS[role]


def is_head(name: str) -> bool:
    """Such as `lm_head`, `pre_classifier`, or `score` in Llama's classifier."""
    return name in ("score", "fc", "qa_outputs") or name.rpartition("_")[2] in ("head", "heads", "classifier")


# A tower whose path contains one of these words is named after the modality. Saved adapters are stored under that name.
MODALITIES = {
    "vision": ("vision", "visual", "image", "img"),
    "text": ("text", "language"),
    "audio": ("audio", "speech"),
}
