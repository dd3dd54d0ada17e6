"""Between training and serving, nothing that trained is lost, and nothing gives other outputs unnoticed."""

import copy

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file
from torch import nn

import oqc
from tests.adapters.architectures import ARCHITECTURES, IDS, TEXT, TOWERS, adapters_of, disturb, of
from tests.adapters.test_architectures import trainer_for

BERT = ARCHITECTURES["bert"]
WIDE = TEXT | {"hidden_size": 64, "intermediate_size": 128, "num_key_value_heads": 2}


def logits(model):
    with torch.no_grad():
        return model.eval()(IDS)[0]


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


@pytest.fixture
def pretrained(tmp_path):
    """Loads a checkpoint of `saved` as the class `loaded`."""

    def load(saved="BertModel", loaded="BertForSequenceClassification", config=TEXT, **options):
        if not (tmp_path / saved).exists():
            of(saved, **config)().save_pretrained(tmp_path / saved)
        return getattr(hf, loaded).from_pretrained(tmp_path / saved, **options)

    return load


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cast_later", [False, True])
@pytest.mark.parametrize("loaded", ["BertForSequenceClassification", "BertForMaskedLM"])
def test_what_trains_is_float32(pretrained, tmp_path, dtype, cast_later, loaded):
    model = pretrained(loaded=loaded, dtype=torch.float32 if cast_later else dtype)
    oqc.add_adapters(model, "houlsby", heads=["bert.embeddings.position_embeddings", "bert.embeddings.LayerNorm"])
    model = model.to(dtype) if cast_later else model
    assert {weight.dtype for weight in trained(model)} == {torch.float32}
    assert {weight.dtype for weight in model.parameters() if not weight.requires_grad} == {dtype}

    optimizer, norm = torch.optim.AdamW(trained(model), 1e-5), model.bert.embeddings.LayerNorm.weight
    for _ in range(3):
        optimizer.zero_grad()
        model(IDS)[0].float().square().mean().backward()
        optimizer.step()
    assert all(weight.isfinite().all() for weight in trained(model)) and (norm != 1).all()
    oqc.save_adapters(model, tmp_path / "saved")
    again = oqc.load_adapters(pretrained(loaded=loaded, dtype=dtype), tmp_path / "saved")
    torch.testing.assert_close(trained(again), trained(model), rtol=0, atol=0)
    assert torch.equal(logits(again), logits(model)) and logits(again).dtype == dtype


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "classes", [("BertModel", "BertForSequenceClassification"), ("GPT2LMHeadModel",) * 2, ("LlamaForCausalLM",) * 2]
)
def test_added_tokens_load_again(pretrained, tmp_path, classes, when):
    def resized(model, wanted=True):
        if wanted:
            model.resize_token_embeddings(60, mean_resizing=False)
        return model

    model = resized(oqc.add_adapters(resized(pretrained(*classes), when == "before"), "lora"), when == "after")
    oqc.save_adapters(disturb(model), tmp_path / "saved")
    loaded = [oqc.load_adapters(resized(pretrained(*classes), wanted), tmp_path / "saved") for wanted in (True, False)]
    for again in (*loaded, oqc.load_adapted_model(tmp_path / "saved")):
        assert torch.equal(again(IDS + 10)[0], model(IDS + 10)[0]) and again.config.vocab_size == 60


def test_weights_that_trained_are_saved_also_when_they_are_frozen_again(pretrained, tmp_path):
    model = oqc.add_adapters(pretrained())
    model.bert.encoder.layer[0].output.LayerNorm.requires_grad_(True)
    oqc.save_adapters(disturb(model).requires_grad_(False), tmp_path / "saved")
    assert torch.equal(logits(oqc.load_adapters(pretrained(), tmp_path / "saved")), logits(model))
    assert not any("embeddings" in key for key in load_file(tmp_path / "saved/adapters.safetensors"))


def test_label_names_are_loaded_and_others_are_refused(pretrained, tmp_path):
    names, saved = dict(enumerate(["refund", "delivery", "login"])), tmp_path / "saved"
    oqc.save_adapters(oqc.add_adapters(pretrained(id2label=names)), saved)
    reordered = {"id2label": dict(enumerate(sorted(names.values())))}
    assert oqc.load_adapters(pretrained(num_labels=3), saved).config.id2label == names
    assert oqc.load_adapters(pretrained(**reordered), saved, "named").config.id2label == names
    for options, cause in (
        (reordered, "refund, delivery"),
        ({"num_labels": 3, "hidden_act": "relu"}, "hidden_act"),
        ({"num_labels": 3, "layer_norm_eps": 0.1}, "layer_norm_eps"),
    ):
        with pytest.raises(oqc.OQCError, match=cause):
            oqc.load_adapters(pretrained(**options), saved)
    oqc.load_adapters(pretrained(num_labels=3, hidden_dropout_prob=0.0, attn_implementation="eager"), saved)


@pytest.mark.parametrize("loaded", ["LlamaForCausalLM", "BertForMaskedLM"])
def test_added_tokens_reach_every_task_in_any_type(pretrained, loaded):
    model, before = pretrained(loaded, loaded, dtype=torch.bfloat16), {}
    before[None] = logits(model)
    for task in "ab":
        before[task] = logits(disturb(oqc.add_adapters(model, "lora", name=task)))
    model.resize_token_embeddings(60, mean_resizing=False)
    for task in ("b", "a", None):
        after = logits(oqc.use_adapters(model, task))
        assert after.shape[-1] == 60
        torch.testing.assert_close(after[..., :50], before[task])


def one_row(model):
    model.get_input_embeddings().weight.data[IDS[0, 0]] += torch.arange(1, 33)


def merged(model):
    oqc.add_adapters(oqc.merge_lora(model), "houlsby")


@pytest.mark.parametrize("change", [one_row, merged, lambda model: None])
@pytest.mark.parametrize("copied", [lambda model: model, copy.deepcopy])
def test_whatever_happened_to_the_backbone_the_folder_gives_the_same_outputs(pretrained, tmp_path, change, copied):
    model = disturb(oqc.add_adapters(copied(pretrained("BertForMaskedLM")), "lora"))
    change(model)
    oqc.save_adapters(model, tmp_path / "saved")
    assert torch.equal(logits(oqc.load_adapted_model(tmp_path / "saved")), logits(model))


@pytest.mark.parametrize(
    "options", [{"sliding_window": None}, {"rope_parameters": {"rope_type": "default", "rope_theta": 2.0}}]
)
def test_a_folder_keeps_its_config_its_type_and_its_special_tokens(pretrained, tmp_path, options):
    def build(**options):
        return pretrained("MistralForCausalLM", "MistralForCausalLM", WIDE | {"sliding_window": 2}, **options)

    model = disturb(oqc.add_adapters(build(dtype=torch.bfloat16, **options), heads=["model.embed_tokens"]))
    model.generation_config.eos_token_id = 7
    oqc.save_adapters(model, tmp_path / "saved")
    again = oqc.load_adapted_model(tmp_path / "saved")
    assert torch.equal(logits(again), logits(model)) and again.generation_config.eos_token_id == 7
    with pytest.raises(oqc.OQCError, match=next(iter(options))):
        oqc.load_adapters(build(), tmp_path / "saved")


@pytest.mark.parametrize("options", [{"global_pool": "avg", "fc_norm": False}, {"act_layer": "relu"}])
def test_other_arguments_of_timm_are_refused(tmp_path, options):
    def build(**options):
        torch.manual_seed(0)
        return timm.create_model("vit_tiny_patch16_224", img_size=16, depth=1, embed_dim=24, **options)

    oqc.save_adapters(oqc.add_adapters(build(**options)), tmp_path)
    with pytest.raises(oqc.OQCError, match=r"global_pool|activations"):
        oqc.load_adapters(build(), tmp_path)


@pytest.mark.parametrize(("options", "cause"), [({"labels": ["b", "a"]}, "label names"), ({"alpha": 9}, "options")])
def test_a_checkpoint_does_not_resume_with_another_meaning(options, cause):
    def build(**options):
        return oqc.keep_checkpoints_small(oqc.add_adapters(BERT.build(), "lora", **{"labels": ["a", "b"]} | options))

    with pytest.raises(oqc.OQCError, match=cause):
        build(**options).load_state_dict(build().state_dict())


class Cosine(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert, self.classifier, self.attention = bert, nn.Linear(32, 2, bias=False), nn.Linear(32, 1)
        self.temperature = nn.Buffer(torch.ones(1))

    def forward(self, ids):
        tokens = self.bert(ids)[0]
        pooled = (self.attention(tokens).softmax(1) * tokens).sum(1)
        return (
            nn.functional.linear(pooled, nn.functional.normalize(self.classifier.weight)).float() / self.temperature,
        )


def test_a_head_of_ones_own_gets_its_labels_and_keeps_its_buffers(pretrained, tmp_path):
    def build():
        return Cosine(pretrained(loaded="BertModel")).bfloat16()

    model = oqc.add_adapters(build(), labels=["a", "b", "c"])
    model.temperature += 1
    oqc.save_adapters(model, tmp_path / "saved")
    again = oqc.load_adapters(build(), tmp_path / "saved", "task")
    assert torch.equal(logits(again), logits(model)) and (logits(again).shape, logits(again).dtype) == (
        (3, 3),
        torch.float32,
    )
    with pytest.raises(oqc.OQCError, match="labels"):
        oqc.add_adapters(ARCHITECTURES["llama"].build(), labels=["a", "b"])


def test_a_backbone_that_trains_is_kept_in_float32_too(pretrained):
    expected = logits(model := pretrained(dtype=torch.float16))
    assert {weight.dtype for weight in oqc.add_complements(model, size=4).parameters()} == {torch.float32}
    torch.testing.assert_close(logits(model), expected)


def test_layers_that_the_checkpoint_lacked_train(pretrained):
    trains = oqc.describe_adapters(oqc.add_adapters(pretrained("BertForMaskedLM"))).also_trained
    assert {name.rpartition(".")[0] for name in trains} == {"bert.pooler.dense", "classifier"}
    assert not oqc.describe_adapters(oqc.add_adapters(pretrained("BertForMaskedLM", "BertModel"))).also_trained


class Tagger(nn.Module):
    def __init__(self, bert, **more):
        super().__init__()
        self.transitions, self.characters = nn.Parameter(torch.randn(5, 5)), nn.Embedding(9, 32)
        self.bert, self.lstm, self.classifier = bert, nn.LSTM(32, 16, batch_first=True), nn.Linear(16, 5)
        self.more = nn.ModuleDict(more)

    def forward(self, ids):
        tokens = self.bert(ids)[0] + self.characters(ids % 9)
        return self.classifier(self.lstm(tokens)[0]) @ self.transitions


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_new_layers_around_a_pretrained_model_train(pretrained, dtype):
    model = Tagger(pretrained(loaded="BertModel"), words=nn.Embedding(3, 4).requires_grad_(False)).to(dtype)
    found = oqc.describe_adapters(oqc.add_adapters(model, "lora")).also_trained
    assert {name.partition(".")[0] for name in found} == {"transitions", "characters", "lstm", "classifier"}
    model(IDS).sum().backward()
    assert all(model.get_parameter(name).grad.any() for name in found)


def test_blocks_beside_a_pretrained_model_are_asked_about(pretrained):
    def build():
        return Tagger(pretrained(loaded="BertModel"), top=ARCHITECTURES["torch"].build())

    with pytest.raises(oqc.OQCError, match="heads="):
        oqc.add_adapters(build())
    assert all(weight.requires_grad for weight in oqc.add_adapters(build(), heads=["more"]).more.parameters())
    (model := build()).more.requires_grad_(False)
    assert not oqc.add_adapters(model).more.top.layers[0].linear1.weight.requires_grad


def test_one_towers_adapters_load_into_that_tower_alone(pretrained, tmp_path):
    clip = TOWERS | {"projection_dim": 8, "text_config": TOWERS["text_config"] | {"projection_dim": 8}}

    def build(loaded):
        return pretrained("CLIPModel", loaded, clip)

    def text(model):
        return model.get_text_features(IDS).pooler_output if hasattr(model, "vision_model") else model(IDS).text_embeds

    for size in ({"text": [3, 5]}, 4):
        whole = disturb(oqc.add_adapters(build("CLIPModel"), size=size, heads=["*_projection", "logit_scale"]))
        oqc.save_adapters(whole, tmp_path / "whole")
        alone = oqc.load_adapters(build("CLIPTextModelWithProjection"), tmp_path / "whole")
        assert torch.equal(text(alone), text(whole))

    whole = disturb(oqc.add_adapters(build("CLIPModel"), heads=["text_model.final_layer_norm"]))
    oqc.save_adapters(whole, tmp_path / "whole")
    assert torch.equal(logits(oqc.load_adapters(build("CLIPTextModel"), tmp_path / "whole")), logits(whole.text_model))
    with pytest.raises(oqc.OQCError, match="hidden_act"):
        oqc.load_adapters(pretrained("CLIPModel", "CLIPTextModel", hidden_act="relu"), tmp_path / "whole")

    alone = disturb(oqc.add_adapters(build("CLIPTextModelWithProjection"), "lora"))
    oqc.save_adapters(alone, tmp_path / "alone")
    whole = oqc.load_adapters(build("CLIPModel"), tmp_path / "alone")
    assert torch.equal(text(whole), text(alone)) and not adapters_of(whole.vision_model)
    oqc.save_adapters(whole := oqc.add_adapters(build("CLIPModel"), size={"vision": 4}), tmp_path / "vision")
    with pytest.raises(oqc.OQCError, match="no adapters for"):
        oqc.load_adapters(build("CLIPTextModel"), tmp_path / "vision")
    disturb((other := build("CLIPTextModelWithProjection")).text_projection)
    oqc.save_adapters(oqc.add_adapters(build("CLIPModel"), size={"text": 4}), tmp_path / "text")
    with pytest.raises(oqc.OQCError, match="backbone"):
        oqc.load_adapters(other, tmp_path / "text")


class Squared(nn.Linear):
    def forward(self, x):
        return super().forward(x).square()


@pytest.mark.parametrize("cause", ["tied", "computed", "not linear"])
def test_a_merge_that_would_change_the_outputs_changes_nothing(cause):
    last = Squared(8, 8) if cause == "not linear" else nn.Linear(8, 8)
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), last)
    if cause == "tied":
        last.weight = model[1].weight
    elif cause == "computed":
        nn.utils.parametrizations.weight_norm(last)
    expected = disturb(oqc.add_adapters(model, "lora", size=2, places=["0", "2"]))(x := torch.randn(3, 8))
    with pytest.raises(oqc.OQCError, match=cause):
        oqc.merge_lora(model)
    assert torch.equal(model(x), expected) and len(adapters_of(model)) == 2


def test_a_merged_model_in_half_precision_is_a_plain_one(pretrained, tmp_path):
    expected = logits(model := disturb(oqc.add_adapters(pretrained(dtype=torch.bfloat16), "lora"), 0.05))
    oqc.merge_lora(model).save_pretrained(tmp_path / "merged")
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    torch.testing.assert_close(logits(type(model).from_pretrained(tmp_path / "merged")), expected, atol=0.01, rtol=0.02)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("kind", ["houlsby", "parallel", "lora", "oqc"])
def test_an_adapted_model_can_be_quantized_and_still_switch(kind, tmp_path):
    model, expected = BERT.build(), {}
    for task in "ab":
        expected[task] = logits(disturb(oqc.add_adapters(model, kind, name=task, size=4)))
    small = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, torch.qint8)
    assert small.bert.encoder.layer[0].attention.self.key.weight().dtype == torch.qint8
    for task in "ab":
        torch.testing.assert_close(logits(oqc.use_adapters(small, task)), expected[task], atol=0.02, rtol=0)
    with pytest.raises(oqc.OQCError, match="before"):
        oqc.save_adapters(small, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [{"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, {"load_in_8bit": True}])
@pytest.mark.parametrize("kind", ["lora", "houlsby"])
def test_a_quantized_backbone_trains_resumes_and_loads(pretrained, tmp_path, bits, kind):
    pytest.importorskip("bitsandbytes")

    def build(**options):
        return pretrained("LlamaForCausalLM", "LlamaForCausalLM", WIDE, **options)

    def quantized():
        return build(quantization_config=hf.BitsAndBytesConfig(**bits), device_map="cpu")

    model, resumed = (oqc.keep_checkpoints_small(oqc.add_adapters(quantized(), kind)) for _ in range(2))
    logits(resumed)  # an evaluation must not change how it trains
    trainer_for(model, lambda model: model(IDS).logits, tmp_path / "first").train()
    trainer_for(resumed, lambda model: model(IDS).logits, tmp_path / "second").train(f"{tmp_path}/first/checkpoint-2")
    torch.testing.assert_close(trained(resumed), trained(model))
    expected = logits(model)
    assert not torch.allclose(expected, logits(quantized()), atol=0.01)

    oqc.save_adapters(model, saved := tmp_path / "saved")
    for again in (oqc.load_adapters(quantized(), saved), oqc.load_adapted_model(saved)):
        assert torch.equal(logits(again), expected)
    with pytest.raises(oqc.OQCError, match="allow_other_quantization"):
        oqc.load_adapters(build(), saved)
    exact = oqc.load_adapters(build(), saved, allow_other_quantization=True)
    torch.testing.assert_close(logits(exact), expected, atol=0.2, rtol=0)
    with pytest.raises(oqc.OQCError, match="quantized" if kind == "lora" else "no LoRA"):
        oqc.merge_lora(model)
    assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("name", ["bert", "gpt2", "own"])
def test_small_checkpoints_hold_only_what_trains_and_resume_exactly(name, tmp_path):
    architecture = ARCHITECTURES[name]

    def build(seed=0):
        return oqc.keep_checkpoints_small(oqc.add_adapters(architecture.build(seed), "houlsby", size=4, dropout=0.1))

    trainer_for(model := build(), architecture.run, tmp_path / "first").train()
    state = load_file(tmp_path / "first/checkpoint-2/model.safetensors")
    assert sum(each.numel() for each in state.values() if each.is_floating_point()) == sum(
        map(torch.numel, trained(model))
    )
    trainer_for(resumed := build(), architecture.run, tmp_path / "second").train(f"{tmp_path}/first/checkpoint-2")
    (strictly := build()).load_state_dict(copy.deepcopy(model.state_dict()))
    for again in (resumed, strictly, oqc.load_adapters(architecture.build(), tmp_path / "first/checkpoint-4")):
        assert torch.equal(architecture.run(again.eval()), architecture.run(model.eval()))
    with pytest.raises(oqc.OQCError, match="backbone"):
        build(seed=1).load_state_dict(state)
    with pytest.raises(oqc.OQCError, match="backbone"):
        oqc.load_adapters(architecture.build(seed=1), tmp_path / "first/checkpoint-4")
