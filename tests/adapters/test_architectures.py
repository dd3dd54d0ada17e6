"""What must hold for adapters in every architecture."""

import copy
import pickle

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from torch import nn

import oqc
from tests.adapters.architectures import ARCHITECTURES, IDS, MASK, TOKENS, WORDS, adapters_of, disturb

TWO_TOWERS = ("clip", "siglip", "blip")
KINDS = ["houlsby", "parallel", "lora", "oqc"]  # pfeiffer is half of houlsby
CASES = [
    pytest.param(name, kind, marks=() if kind == "houlsby" or name in ("bert", "torch") else pytest.mark.slow)
    for name in ARCHITECTURES
    for kind in KINDS
] + [(name, "cross_modal") for name in (*TWO_TOWERS, "t5")]


def frozen_output(architecture, model):
    """torch picks its matrix kernel by whether a weight trains, which moves the last bit in SigLIP's pooling."""
    return architecture.run(copy.deepcopy(model).requires_grad_(False))


def gradients(architecture, model):
    model.zero_grad()
    torch.manual_seed(0)
    output = architecture.run(model)
    (output * torch.randn(output.shape)).sum().backward()
    return [weight.grad for adapter in adapters_of(model) for weight in adapter.parameters()]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_from_insertion_to_a_fresh_model(name, kind, tmp_path):
    architecture = ARCHITECTURES[name]
    model, run = architecture.build(), torch.no_grad()(architecture.run)
    before, weights = frozen_output(architecture, model), copy.deepcopy(model.state_dict())
    assert oqc.add_adapters(model, kind, size=4) is model
    assert torch.equal(run(model), before)

    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for _ in range(2):  # the second reaches what lies before Up
        found = gradients(architecture, model.train())
        optimizer.step()
    assert found and all(gradient.any() for gradient in found)
    state = model.state_dict()
    changed = {name for name, weight in weights.items() if not torch.equal(state[name], weight)}
    assert {name.partition(".")[0] for name in changed} == architecture.heads
    after = run(model.eval())
    assert not torch.allclose(after, before)

    oqc.save_adapters(model, tmp_path)
    saved = sum(tensor.numel() for tensor in load_file(tmp_path / "adapters.safetensors").values())
    assert saved == oqc.describe_adapters(model).trainable
    fresh = oqc.load_adapters(architecture.build(), tmp_path)
    assert oqc.describe_adapters(fresh) == oqc.describe_adapters(model)
    twins = [fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(fresh))]
    disturb(model)
    assert all(torch.equal(run(twin), after) for twin in twins)

    other = architecture.build(seed=1)
    with pytest.raises(oqc.OQCError, match="backbone"):
        oqc.load_adapters(other, tmp_path)
    assert not adapters_of(other)


def correct(module, adapter, inputs):
    def hook(module, arguments, output):
        z = output[0] if isinstance(output, tuple) else output
        z = adapter(inputs.pop() if inputs else z, z)
        return (z, *output[1:]) if isinstance(output, tuple) else z

    module.register_forward_hook(hook)


@pytest.mark.parametrize("kind", ["houlsby", "parallel"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_adapters_go_before_the_residual_sum(name, kind):
    architecture = ARCHITECTURES[name]
    model, by_hand = oqc.add_adapters(architecture.build(), kind, size=4), architecture.build()
    adapters = (disturb(each.adapter) for each in model.oqc_adapters.current.planned)  # by tower, then by layer
    for first, last, attention in architecture.places:
        inputs = []
        by_hand.get_submodule(first).register_forward_pre_hook(lambda _, given, inputs=inputs: inputs.append(given[0]))
        if kind == "houlsby":
            correct(by_hand.get_submodule(attention), next(adapters), [])
        correct(by_hand.get_submodule(last), next(adapters), inputs)
    assert next(adapters, None) is None
    with torch.no_grad():
        torch.testing.assert_close(architecture.run(model), architecture.run(by_hand))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_merged_lora(name):
    architecture = ARCHITECTURES[name]
    at = ["query", "key", "value", "output", "ffn"]
    model = disturb(oqc.add_adapters(architecture.build(), "lora", size=2, alpha=3, at=at), 0.1)
    with torch.no_grad():
        expected = architecture.run(model)
        torch.testing.assert_close(architecture.run(oqc.merge_lora(model)), expected, atol=1e-4, rtol=1e-4)
    assert model.state_dict().keys() == architecture.build().state_dict().keys()


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_bfloat16_and_gradient_checkpointing(name, kind):
    architecture = ARCHITECTURES[name]
    model = architecture.build().bfloat16()
    with torch.no_grad():
        before = frozen_output(architecture, model)
        assert torch.equal(architecture.run(oqc.add_adapters(model, kind, size=8)), before)
    expected = gradients(architecture, disturb(model).train())
    assert all(gradient.dtype == torch.float32 and gradient.isfinite().all() for gradient in expected)
    if name not in ("torch", "own", "xlm"):  # which have no checkpointing
        model.set_grad_checkpointing() if name == "timm" else model.gradient_checkpointing_enable()
        torch.testing.assert_close(gradients(architecture, model), expected)
    with torch.autocast("cpu"):
        assert all(gradient.any() for gradient in gradients(architecture, model.float()))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "opt"])
@torch.no_grad()
def test_a_decoder_stays_causal(name, kind):
    model = disturb(oqc.add_adapters(ARCHITECTURES[name].build(), kind, size=4))
    other_end = torch.cat([IDS[:, :4], IDS.roll(1, 0)[:, 4:]], 1)
    a, b = ((model(IDS, decoder_input_ids=ids) if name == "t5" else model(ids)).logits for ids in (IDS, other_end))
    assert torch.equal(a[:, :4], b[:, :4]) and not torch.allclose(a[:, 4:], b[:, 4:])

    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    cached, uncached = (model.generate(IDS, use_cache=use, **options) for use in (True, False))
    assert torch.equal(cached.sequences, uncached.sequences)
    torch.testing.assert_close(cached.logits, uncached.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_fast_path_does_not_skip_adapters(kind):
    model = disturb(oqc.add_adapters(ARCHITECTURES["torch"].build(), kind, size=4, layers=[-1]))
    slow = model(TOKENS.clone().requires_grad_(), src_key_padding_mask=MASK == 0)
    with torch.no_grad():
        torch.testing.assert_close(model(TOKENS, src_key_padding_mask=MASK == 0), slow)


def test_t5_in_float16_keeps_a_layer_in_float32(tmp_path):
    t5 = ARCHITECTURES["t5"]
    t5.build().save_pretrained(tmp_path)
    model = hf.T5ForConditionalGeneration.from_pretrained(tmp_path, dtype=torch.float16)
    assert len({weight.dtype for weight in model.parameters()}) == 2
    before = frozen_output(t5, model)
    with torch.no_grad():
        assert torch.equal(t5.run(oqc.add_adapters(model, "oqc", size=4)), before)


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name not in ("timm", "torch", "own")])
def test_save_pretrained(name, tmp_path):
    architecture = ARCHITECTURES[name]
    model = disturb(oqc.add_adapters(architecture.build(), "cross_modal" if name in TWO_TOWERS else "houlsby", size=4))
    copy.deepcopy(model).save_pretrained(tmp_path)
    for fresh in (type(model).from_pretrained(tmp_path), architecture.build()):
        assert torch.equal(architecture.run(oqc.load_adapters(fresh, tmp_path)), architecture.run(model))


class Task(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, self.network = name, ARCHITECTURES[name].build()
        self.head = nn.Linear(ARCHITECTURES[name].run(self.network).shape[-1], 1)

    def forward(self, **inputs):
        return self.head(ARCHITECTURES[self.name].run(self.network))


def trainer_for(model, run, folder):
    class Trainer(hf.Trainer):
        def compute_loss(self, model, inputs, **rest):
            return (run(model) - 1).square().mean()

    options = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "use_cpu": True, "disable_tqdm": True}
    arguments = hf.TrainingArguments(folder, remove_unused_columns=False, **options)
    return Trainer(model, arguments, train_dataset=[{"unused": 0}] * 8)


@pytest.mark.parametrize(
    "name", [name if name in ("vit", "torch") else pytest.param(name, marks=pytest.mark.slow) for name in ARCHITECTURES]
)
def test_trainer_checkpoints_load_and_resume(name, tmp_path):
    architecture, kind = ARCHITECTURES[name], "cross_modal" if name in TWO_TOWERS else "houlsby"
    model, resumed = (oqc.add_adapters(architecture.build(), kind, size=4) for _ in range(2))
    trainer_for(model, architecture.run, tmp_path / "first").train()
    expected = architecture.run(model.eval())
    assert not torch.allclose(expected, architecture.run(resumed))
    assert torch.equal(
        architecture.run(oqc.load_adapters(architecture.build(), tmp_path / "first/checkpoint-4")), expected
    )
    with pytest.raises(oqc.OQCError, match="backbone"):
        oqc.load_adapters(architecture.build(seed=1), tmp_path / "first/checkpoint-4")
    trainer_for(resumed, architecture.run, tmp_path / "second").train(str(tmp_path / "first/checkpoint-2"))
    torch.testing.assert_close(architecture.run(resumed.eval()), expected)


@pytest.mark.parametrize("name", ["bert", "vit", "timm"])
def test_a_model_around_an_adapted_part(name, tmp_path):
    model = Task(name)
    oqc.add_adapters(model.network, "pfeiffer")
    trainer_for(model, lambda model: model(), tmp_path).train()
    oqc.save_adapters(torch.compile(model), tmp_path / "ours")
    for folder in ("checkpoint-4", "ours"):
        fresh = oqc.load_adapters(Task(name), tmp_path / folder)
        assert torch.equal(fresh(), model.eval()())
        assert oqc.describe_adapters(fresh) == oqc.describe_adapters(model)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_one_compiled_graph(kind):
    model = disturb(oqc.add_adapters(ARCHITECTURES["bert"].build(), kind, size=4))
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(**WORDS).logits, model(**WORDS).logits)
