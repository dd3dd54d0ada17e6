"""Small models from their configs, each with the places where its adapters belong, written out by hand."""

from collections.abc import Callable
from dataclasses import dataclass, field

import timm
import torch
import transformers as hf
from torch import nn

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = SHAPE | {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = SHAPE | {"image_size": 16, "patch_size": 8, "initializer_range": 0.1}
TOWERS = {"text_config": TEXT | {"max_position_embeddings": 16}, "vision_config": VISION}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 16}
SEQ2SEQ = {"vocab_size": 50, "d_model": 32, "decoder_start_token_id": 0, "pad_token_id": 0}

_random = torch.Generator().manual_seed(0)
IDS = torch.randint(3, 50, (3, 7), generator=_random)
PIXELS, TOKENS = torch.randn(3, 3, 16, 16, generator=_random), torch.randn(3, 7, 32, generator=_random)
MASK = (torch.arange(7) < torch.tensor([[7], [5], [6]])).long()
WORDS, PICTURES = {"input_ids": IDS, "attention_mask": MASK}, {"pixel_values": PIXELS}


@dataclass(frozen=True)
class Architecture:
    make: Callable[[], nn.Module]
    inputs: dict
    # For each block: a linear layer that reads the FFN's input, the FFN's last, and attention's last.
    places: list[tuple[str, str, str]]
    heads: set[str] = field(default_factory=set)

    def build(self, seed=0):
        torch.manual_seed(seed)
        return self.make().eval()

    def run(self, model):
        dtype = next(model.parameters()).dtype
        output = model(
            **{key: each.to(dtype) if each.is_floating_point() else each for key, each in self.inputs.items()}
        )
        return output if isinstance(output, torch.Tensor) else output[0]


def of(model, **config):
    return lambda: getattr(hf, model)(getattr(hf, model).config_class(**config))


def stack(blocks, *names):
    return [tuple(f"{blocks}.{index}.{name}" for name in names) for index in range(2)]


class Own(nn.Module):
    """As people write their own: sublayers that add the residual, and no usual names."""

    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.spread, self.gather = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)

        def forward(self, tokens):
            return tokens + self.gather(
                nn.functional.scaled_dot_product_attention(*self.spread(self.norm(tokens)).chunk(3, -1))
            )

    class Thinker(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))

        def forward(self, tokens):
            return tokens + self.net(tokens)

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(*(nn.Sequential(self.Mixer(), self.Thinker()) for _ in range(2)))
        self.answer = nn.Linear(32, 3)

    def forward(self, tokens):
        return self.answer(self.trunk(tokens))


def torch_encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 48, batch_first=True), 2)


def timm_vit():
    shape = {"img_size": 16, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 3}
    return timm.create_model("vit_tiny_patch16_224", **shape)


BERT = ("intermediate.dense", "output.dense", "attention.output.dense")
CLIP = ("mlp.fc1", "mlp.fc2", "self_attn.out_proj")
LLAMA = ("mlp.up_proj", "mlp.down_proj", "self_attn.o_proj")
TWO_TOWERS = stack("text_model.encoder.layers", *CLIP) + stack("vision_model.encoder.layers", *CLIP)


def t5_stack(tower, ffn):
    return stack(
        f"{tower}.block", *(f"layer.{ffn}.DenseReluDense.{name}" for name in ("wi", "wo")), "layer.0.SelfAttention.o"
    )


ARCHITECTURES = {
    "bert": Architecture(
        of("BertForSequenceClassification", **TEXT), WORDS, stack("bert.encoder.layer", *BERT), {"classifier"}
    ),
    "roberta": Architecture(
        of("RobertaForSequenceClassification", **TEXT), WORDS, stack("roberta.encoder.layer", *BERT), {"classifier"}
    ),
    "distilbert": Architecture(
        of("DistilBertForSequenceClassification", vocab_size=50, dim=32, n_layers=2, n_heads=2, hidden_dim=48),
        WORDS,
        stack("distilbert.transformer.layer", "ffn.lin1", "ffn.lin2", "attention.out_lin"),
        {"pre_classifier", "classifier"},
    ),
    "gpt2": Architecture(
        of("GPT2LMHeadModel", **TEXT), WORDS, stack("transformer.h", "mlp.c_fc", "mlp.c_proj", "attn.c_proj")
    ),
    "llama": Architecture(of("LlamaForCausalLM", **DECODER), WORDS, stack("model.layers", *LLAMA), {"lm_head"}),
    "llama_score": Architecture(
        of("LlamaForSequenceClassification", **DECODER), WORDS, stack("model.layers", *LLAMA), {"score"}
    ),
    "t5": Architecture(
        of("T5ForConditionalGeneration", **SEQ2SEQ, d_kv=8, d_ff=48, num_layers=2, num_heads=2),
        WORDS | {"decoder_input_ids": IDS},
        t5_stack("encoder", 1) + t5_stack("decoder", 2),
    ),
    "timm": Architecture(timm_vit, {"x": PIXELS}, stack("blocks", "mlp.fc1", "mlp.fc2", "attn.proj"), {"head"}),
    "vit": Architecture(
        of("ViTForImageClassification", **VISION),
        PICTURES,
        stack("vit.layers", "mlp.fc1", "mlp.fc2", "attention.o_proj"),
        {"classifier"},
    ),
    "clip": Architecture(of("CLIPModel", **TOWERS), WORDS | PICTURES, TWO_TOWERS),
    "siglip": Architecture(of("SiglipModel", **TOWERS), WORDS | PICTURES, TWO_TOWERS),
    "blip": Architecture(
        of("BlipModel", **TOWERS),
        WORDS | PICTURES,
        stack("text_model.encoder.layer", *BERT)
        + stack("vision_model.encoder.layers", "mlp.fc1", "mlp.fc2", "self_attn.projection"),
    ),
    "torch": Architecture(torch_encoder, {"src": TOKENS}, stack("layers", "linear1", "linear2", "self_attn")),
    "own": Architecture(Own, {"tokens": TOKENS}, stack("trunk", "1.net.0", "1.net.2", "0.gather"), {"answer"}),
    "bloom": Architecture(
        of("BloomForCausalLM", vocab_size=50, hidden_size=32, n_layer=2, n_head=2),
        WORDS,
        stack("transformer.h", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h", "self_attention.dense"),
    ),
    "xlm": Architecture(
        of("XLMModel", vocab_size=50, emb_dim=32, n_layers=2, n_heads=2),
        WORDS,
        [(f"ffns.{index}.lin1", f"ffns.{index}.lin2", f"attentions.{index}.out_lin") for index in range(2)],
    ),
    "dinov3": Architecture(
        of("DINOv3ViTModel", **VISION),
        PICTURES,
        stack("model.layer", "mlp.up_proj", "mlp.down_proj", "attention.o_proj"),
    ),
    "opt": Architecture(
        of("OPTForCausalLM", **TEXT, ffn_dim=48),
        WORDS,
        stack("model.decoder.layers", "fc1", "fc2", "self_attn.out_proj"),
    ),
}


def disturb(model, std=0.2):
    """As if it had trained."""
    for weight in model.parameters():
        if weight.requires_grad:
            nn.init.normal_(weight, std=std)
    return model


def adapters_of(model):
    return [module for name, module in model.named_modules() if name.rpartition(".")[2] == "adapter"]
