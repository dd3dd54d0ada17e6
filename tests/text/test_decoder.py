"""The decoder and the layers for text, against other implementations and their formulas."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oqc
from oqc.errors import OQCError
from oqc.layers.activations import XIELU, PolyNorm
from oqc.layers.causal import CausalConv
from oqc.models.counting import count_parameters
from oqc.models.probe import filled, noise
from oqc.sweep.studies import read_study
from oqc.tasks import task_for
from oqc.tasks.text.causality import check_causal
from oqc.tasks.text.decoder import attend_in_blocks
from oqc.training.kernels import choose_kernels


@pytest.mark.parametrize("tokens", [16, 300])  # attention takes another path beyond 256
@torch.no_grad()
def test_with_swiglu_it_gives_the_logits_of_llama(settings, tokens):
    from transformers import LlamaConfig, LlamaForCausalLM

    ours = filled(task_for(settings("ffn=swiglu", "model.depth=2")).build()).eval()
    shape = {"hidden_size": 32, "intermediate_size": ours.hidden, "num_hidden_layers": 2, "num_attention_heads": 2}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=256, mlp_bias=True, **shape)).eval()
    state = {"model.embed_tokens.weight": ours.embedding.weight, "model.norm.weight": ours.norm.weight}
    for index, block in enumerate(ours.blocks):
        attention = dict(zip("qkvo", [*block.attention.qkv.weight.chunk(3), block.attention.out.weight], strict=True))
        mlp = {"gate": block.mlp.host.gate, "up": block.mlp.host.value, "down": block.mlp.down}
        own = {f"self_attn.{name}_proj.weight": weight for name, weight in attention.items()}
        own |= {f"mlp.{name}_proj.{key}": value for name in mlp for key, value in mlp[name].state_dict().items()}
        own |= {"input_layernorm.weight": block.norm1.weight, "post_attention_layernorm.weight": block.norm2.weight}
        state |= {f"model.layers.{index}.{name}": value for name, value in own.items()}
    llama.load_state_dict(state | {"lm_head.weight": ours.head.weight})
    text = torch.randint(256, (2, tokens), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(text), llama(text).logits, atol=1e-4, rtol=1e-4)


def test_attention_in_several_blocks_is_causal_attention():
    q, k, v = noise(3, 1, 2, 600, 8)
    torch.testing.assert_close(attend_in_blocks(q, k, v), F.scaled_dot_product_attention(q, k, v, is_causal=True))


def test_xielu_is_that_of_transformers():
    from transformers.activations import XIELUActivation

    ours, theirs, z = XIELU(), XIELUActivation(dtype=torch.float32), 4 * noise(50)
    torch.testing.assert_close(ours(z), theirs(z))
    theirs.alpha_p.data, theirs.alpha_n.data = filled(ours).positive.data, ours.negative.data
    torch.testing.assert_close(ours(z), theirs(z))


def test_polynorm_follows_its_formula():
    layer, z = PolyNorm(), noise(3, 8)
    assert layer.weight.tolist() == pytest.approx([1 / 3] * 3) and layer.bias.item() == 0
    first, second, third = filled(layer).weight
    expected = sum(w * F.rms_norm(z**n, [8], eps=1e-6) for n, w in ((1, first), (2, second), (3, third)))
    torch.testing.assert_close(layer(z), expected + layer.bias)


def by_conv1d(conv, x):
    padded = F.pad(x.mT, (conv.kernel_size[0] - 1, 0))
    return F.conv1d(padded, conv.weight, conv.bias, groups=conv.groups).mT


@pytest.mark.parametrize("taps", [1, 3, 4, 9])
def test_the_causal_convolution_is_conv1d_with_padding_on_the_left(taps):
    conv, x = CausalConv(6, taps, bias=True), noise(2, 5, 6)
    torch.testing.assert_close(conv(x), by_conv1d(conv, x))


def test_canon_follows_its_formula_and_keeps_torchs_initialization():
    layer, x = oqc.FeedForward(8, 64, host="canon", space=None, causal=True), noise(2, 9, 8)
    host = layer.host
    u, v = host.gate(x), host.value(x)
    b = F.silu(u + by_conv1d(host.gate_conv, u)) * (v + by_conv1d(host.value_conv, v))
    torch.testing.assert_close(layer(x), layer.down(b))
    assert host.gate_conv.weight.shape == (64, 1, 4) and host.gate_conv.weight.abs().max() <= 0.5


@pytest.mark.parametrize(
    "layer",
    [*(row.overrides for row in read_study("leaderboard_text", []).rows), ["ffn=oqc_dynamic"], ["ffn=oqc_static"]],
    ids=" ".join,
)
def test_each_layer_is_matched_and_no_logit_depends_on_a_later_byte(settings, layer):
    model, mlp = (task_for(settings(*each)).build() for each in (layer, ["ffn=mlp"]))
    assert count_parameters(model) == pytest.approx(count_parameters(mlp), rel=0.05)
    text = torch.arange(16)[None]
    before, after = filled(model)(text), model(torch.cat([text[:, :9], text[:, 9:] + 1], 1))
    torch.testing.assert_close(before[:, :9], after[:, :9], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(before[:, 9], after[:, 9])


def test_layers_that_cannot_run_on_a_task_are_refused(settings):
    with pytest.raises(OQCError, match="grn"):
        task_for(settings("ffn=grn")).build()
    with pytest.raises(OQCError, match="canon"):
        oqc.create_model("canon", "tiny", "digits")
    for name in ("xielu", "polynorm"):
        assert oqc.create_model(name, "tiny", "digits")(torch.zeros(1, 3, 8, 8)).shape == (1, 10)


class Leaky(nn.Module):
    def __init__(self, leak, scale=1.0):
        super().__init__()
        self.leak, self.scale, self.drop = leak, nn.Parameter(torch.tensor(scale)), nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(x) + self.scale * self.leak(self, x)


LEAKS = {
    "the next token": Leaky(lambda _, x: F.pad(x[:, 1:], (0, 0, 0, 1))),
    "a faint mean": Leaky(lambda _, x: 1e-3 * x.mean(1, keepdim=True)),
    "behind a zero": Leaky(lambda _, x: x.flip(1), scale=0.0),
    "without a gradient": Leaky(lambda _, x: x.detach().amax(1, keepdim=True)),
    "in training": Leaky(lambda layer, x: x.flip(1) * layer.training),
    "in evaluation": Leaky(lambda layer, x: x.flip(1) * (not layer.training)),
    "within pairs": Leaky(lambda _, x: x.unflatten(1, (-1, 2)).flip(2).flatten(1, 2)),
    "over the batch": Leaky(lambda _, x: x.mean(0, keepdim=True)),
}


@pytest.mark.parametrize("tokens", [16, 1024])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_layer_that_sees_the_future_is_refused(leak, tokens):
    with pytest.raises(OQCError, match="future"):
        check_causal(LEAKS[leak], "mine", tokens, 4)


def test_dropout_and_a_look_back_pass_but_a_run_with_a_leak_writes_nothing(words, tmp_path, monkeypatch):
    from oqc.cli import main

    check_causal(Leaky(lambda _, x: x.cumsum(1)), "mine", 16, 4)
    (tmp_path / "configs/ffn").mkdir(parents=True)
    (tmp_path / "configs/ffn/peek.yaml").write_text("name: peek\n_target_: peeking.Peek\nmatch: false\n")
    (tmp_path / "peeking.py").write_text(
        "from torch import nn\nclass Peek(nn.BatchNorm1d):\n"
        "    def __init__(self, width, hidden): super().__init__(width)\n"
        "    def forward(self, x): return super().forward(x.mT).mT\n"
    )
    monkeypatch.chdir(tmp_path)
    assert main(["train", *words, "ffn=peek"]) != 0
    assert not list(tmp_path.glob("runs/*/result.json"))


@pytest.mark.slow
@pytest.mark.parametrize("host", ["afbo", "convglu", "mixffn", "canon"])
def test_the_cpu_kernel_passes_its_check_on_text_and_serves_a_compiled_layer(host, monkeypatch):
    layer, x = filled(oqc.FeedForward(16, 40, host=host, space=None, causal=True)), noise(3, 11, 16)
    choose_kernels(layer, torch.float32, compiled=True, context=11)  # compares outputs and gradients
    assert layer.kernels == ("cpp",)
    expected = layer(x)
    monkeypatch.setattr(CausalConv, "forward", None)
    torch.testing.assert_close(torch.compile(layer, backend="eager")(x), expected, atol=1e-4, rtol=1e-4)
