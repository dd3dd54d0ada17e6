"""The arguments of `add_adapters`, and what the calls refuse."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file
from torch import nn

import oqc
from tests.adapters.architectures import ARCHITECTURES, IDS, PIXELS, TEXT, TOKENS, VISION, adapters_of, disturb, of

BERT, CLIP = ARCHITECTURES["bert"], ARCHITECTURES["clip"]


def places(model):
    return [(row["tower"], row["layer"], row["size"]) for row in oqc.describe_adapters(model).adapters]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("clip", {"layers": [-1]}, [("text", 1, 2), ("vision", 1, 2)]),
        ("siglip", {"layers": [-1], "reduction_factor": {"vision": 8, "text": 32}}, [("text", 1, 1), ("vision", 1, 4)]),
        ("blip", {"size": {"vision": [3, 5]}}, [("vision", 0, 3), ("vision", 1, 5)]),
        ("clip", {"layers": {"text": range(1)}}, [("text", 0, 2)]),
        ("t5", {"size": {"decoder": 6}, "layers": [0]}, [("decoder", 0, 6)]),
    ],
)
def test_sizes_and_layers_go_by_tower(name, arguments, expected):
    assert places(oqc.add_adapters(ARCHITECTURES[name].build(), "pfeiffer", **arguments)) == expected


def test_the_description_counts():
    model = BERT.build()
    backbone = sum(weight.numel() for weight in model.parameters())
    description, adapters = oqc.describe_adapters(oqc.add_adapters(model, "houlsby")), 4 * (2 * 32 * 2 + 2 + 32)
    assert (description.trainable, description.total) == (adapters + 66, backbone + adapters)
    assert "bert.encoder.layer.1.output.dense" in str(description) and f"{description.share:.2%}" in str(description)


def test_cross_modal_pairs_layers_from_the_top():
    towers = {"text_config": TEXT, "vision_config": VISION | {"num_hidden_layers": 3, "hidden_size": 48}}
    clip = disturb(oqc.add_adapters(of("CLIPModel", **towers)().eval(), "cross_modal", size=5, scale=0.5))
    assert places(clip) == [("text", 0, 5), ("text", 1, 5), ("vision", 1, 5), ("vision", 2, 5)]
    text, vision = clip.text_model.encoder.layers, clip.vision_model.encoder.layers
    assert text[1].adapter.shared is vision[2].adapter.shared is not text[0].adapter.shared

    block, x = vision[2], torch.randn(2, 5, 48)
    inner = block.adapter.shared(block.adapter.down(F.layer_norm(x, [48])).relu()).relu()
    plain = type(block).__bases__[1].forward(block, x, None)
    torch.testing.assert_close(block(x, None), plain + 0.5 * block.adapter.up(inner))

    clip.get_image_features(PIXELS).pooler_output.sum().backward()  # a tower runs by itself
    assert text[1].adapter.shared.weight.grad.any() and text[1].adapter.up.weight.grad is None


def test_more_heads_by_name(tmp_path):
    model = oqc.add_adapters(CLIP.build(), heads=["logit_scale", "*_projection"])
    assert set(oqc.describe_adapters(model).also_trained) == {
        "logit_scale",
        "text_projection.weight",
        "visual_projection.weight",
    }
    oqc.save_adapters(disturb(model).requires_grad_(False), tmp_path)
    assert torch.equal(CLIP.run(oqc.load_adapters(CLIP.build(), tmp_path)), CLIP.run(model))


def test_add_complements_trains_the_head_of_any_task():
    model = oqc.add_complements(ARCHITECTURES["llama_score"].build(), size=4, freeze=True)
    assert oqc.describe_adapters(model).also_trained == ["score.weight"]


def test_add_complements_adds_to_the_state_dict_under_the_mlps_alone():
    model = ARCHITECTURES["timm"].build()
    before = set(model.state_dict())
    assert all(".mlp.adapter." in name for name in oqc.add_complements(model, size=4).state_dict().keys() - before)


def test_a_model_without_blocks_is_refused_and_takes_places(tmp_path):
    def mixer():
        torch.manual_seed(0)
        return nn.Sequential(*(nn.Sequential(nn.Linear(32, 8), nn.Tanh(), nn.Linear(8, 32)) for _ in range(2)))

    model = mixer()
    with pytest.raises(oqc.OQCError, match="places="):
        oqc.add_adapters(model)
    first, second = adapters_of(disturb(oqc.add_adapters(model, "parallel", places=["*"])))
    x = first(TOKENS, mixer()[0](TOKENS))
    assert torch.equal(model(TOKENS), second(x, mixer()[1](x)))
    oqc.save_adapters(model, tmp_path)
    assert torch.equal(oqc.load_adapters(mixer(), tmp_path)(TOKENS), model(TOKENS))


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        ("houlsbi", {}, "houlsby"),
        ("pfeiffer", {"reduction": 4}, "reduction_factor"),
        ("pfeiffer", {"alpha": 4}, "alpha"),
        ("pfeiffer", {"size": {"vison": 4}}, "vision"),
        ("pfeiffer", {"size": {}}, "size"),
        ("pfeiffer", {"layers": [2]}, "0 to 1"),
        ("pfeiffer", {"reduction_factor": 0}, "reduction_factor"),
        ("pfeiffer", {"at": ["query"]}, "query"),
        ("pfeiffer", {"heads": ["logit_scal"]}, "logit_scale"),
        ("pfeiffer", {"places": ["text_model.encoder.layers.*.mpl"]}, "mlp"),
        ("pfeiffer", {"heads": ["final_layer_norm"]}, "text_model.final_layer_norm"),
        ("oqc", {"size": {"text": 4, "vision": 2}}, "4"),
        ("oqc", {"size": 4, "gate": "soft"}, "gate"),
        ("cross_modal", {"size": {"text": 4}}, "two towers"),
        ("cross_modal", {"size": {"text": 4, "vision": 8}}, "4 and 8"),
    ],
)
def test_a_refused_call_changes_nothing(kind, arguments, cause):
    model = CLIP.build()
    before = [type(module) for module in model.modules()]
    with pytest.raises(oqc.OQCError, match=cause):
        oqc.add_adapters(model, kind, **arguments)
    assert [type(module) for module in model.modules()] == before
    assert all(weight.requires_grad for weight in model.parameters())


def test_two_calls_are_saved_together_also_after_merging(tmp_path):
    model = disturb(oqc.add_adapters(oqc.add_adapters(BERT.build(), "lora"), "oqc", size=4))
    for version in (model, oqc.merge_lora(copy.deepcopy(model))):
        oqc.save_adapters(version, tmp_path)
        assert torch.equal(BERT.run(oqc.load_adapters(BERT.build(), tmp_path)), BERT.run(version))


def test_weights_that_the_checkpoint_lacked_are_saved(tmp_path):
    of("BertForMaskedLM", **TEXT)().save_pretrained(tmp_path / "no_pooler")
    model, fresh = (hf.BertForSequenceClassification.from_pretrained(tmp_path / "no_pooler") for _ in range(2))
    oqc.save_adapters(disturb(oqc.add_adapters(model)), tmp_path)
    assert torch.equal(oqc.load_adapters(fresh, tmp_path)(IDS).logits, model(IDS).logits)


def test_towers_of_two_libraries_are_not_saved(tmp_path):
    of("BertModel", **TEXT)().save_pretrained(tmp_path)
    towers = {"text": hf.AutoModel.from_pretrained(tmp_path), "vision": ARCHITECTURES["timm"].build()}
    model = oqc.add_adapters(nn.ModuleDict(towers), "cross_modal", size=4)
    oqc.save_adapters(model, tmp_path)
    saved = sum(tensor.numel() for tensor in load_file(tmp_path / "adapters.safetensors").values())
    assert saved == oqc.describe_adapters(model).trainable == 4 * (2 * 32 * 4 + 4 + 32) + 2 * (4 * 4 + 4)


def test_a_backbone_in_bfloat16_is_the_same_backbone(tmp_path):
    model = disturb(oqc.add_adapters(BERT.build()))
    oqc.save_adapters(model, tmp_path)
    assert torch.equal(BERT.run(oqc.load_adapters(BERT.build().bfloat16(), tmp_path)), BERT.run(model.bfloat16()))


def test_what_cannot_be_loaded_is_explained(tmp_path):
    def refused(model, cause):
        with pytest.raises(oqc.OQCError, match=cause):
            oqc.load_adapters(model, tmp_path)

    with pytest.raises(oqc.OQCError, match="no adapters"):
        oqc.save_adapters(BERT.build(), tmp_path)
    BERT.build().save_pretrained(tmp_path)
    refused(BERT.build(), r"adapters\.json")
    oqc.save_adapters(model := oqc.add_adapters(BERT.build()), tmp_path)
    refused(model, "already")
    refused(of("BertForSequenceClassification", **TEXT, num_labels=5)(), "classifier")

    facts = json.loads((tmp_path / "adapters.json").read_bytes())
    (tmp_path / "adapters.json").write_text(json.dumps(facts | {"calls": [facts["calls"][0] | {"layers": [0]}]}))
    refused(BERT.build(), "layer1")
    (tmp_path / "adapters.json").write_text(json.dumps(facts | {"format_version": 99}))
    refused(BERT.build(), "newer")
    (tmp_path / "adapters.json").write_text("{")
    refused(BERT.build(), "Cannot read")
