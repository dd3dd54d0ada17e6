"""The usual set-up for text: transformers' Llama of the same shape, on batches that are in memory."""

from itertools import repeat

import torch
from torch import nn

from oqc.bench.peer import Peer
from oqc.config.compose import compose_settings
from oqc.config.settings import TextSettings
from oqc.tasks.text.decoder import VOCABULARY, build_decoder


def llama_peer(settings: TextSettings) -> Peer:
    from transformers import LlamaConfig, LlamaForCausalLM

    shape, context, swiglu = settings.model, settings.dataset.context, compose_settings(["ffn=swiglu"]).ffn
    assert swiglu
    config = {
        "vocab_size": VOCABULARY,
        "hidden_size": shape.width,
        "intermediate_size": build_decoder(shape, swiglu, context).hidden,
        "num_hidden_layers": shape.depth,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": context,
        "use_cache": False,
    }

    def make_model() -> nn.Module:
        return LlamaForCausalLM(LlamaConfig.from_dict(config))

    text = torch.randint(VOCABULARY, (settings.batch_size, context), generator=torch.Generator().manual_seed(0))
    return Peer(
        "Llama",
        "swiglu",
        make_model,
        batches=lambda steps: repeat((text, text), steps),
        loss=lambda model, inputs, targets: model(inputs, labels=targets).loss,  # it shifts the labels itself
    )
