import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch.testing import assert_close

import oqc
from oqc.models.counting import count_macs, count_parameters, random_input
from oqc.models.matching import match_width

VARIANTS = ["mlp", "swiglu", "afbo", "oqc_full", "oqc_lr", "oqc_static", "oqc_dynamic"]
RIVALS = ["geglu", "bilinear", "relu2", "starrelu", "grn", "mixffn", "convglu", "moe"]

IMAGE = random_input(1, 3, 32, 32)


def timm_vit(size, classes, width, depth, heads):
    shape = {"embed_dim": width, "depth": depth, "num_heads": heads}
    return VisionTransformer(size, size // 8, 3, classes, "avg", class_token=False, fc_norm=False, **shape)


def test_mlp_with_the_last_readout_is_timms_model():
    ours = oqc.create_model("mlp", "tiny", overrides=["model.readout=last"]).eval()
    theirs = timm_vit(32, 100, 64, 4, 2).eval()
    weights = {name: value for name, value in ours.state_dict().items() if not name.startswith("normalize.")}
    theirs.load_state_dict({n.replace("host.up", "fc1").replace("down", "fc2"): v for n, v in weights.items()})
    images = torch.randn(3, 3, 32, 32)
    assert_close(ours(images), theirs(images))


def test_penultimate_readout_mixes_before_the_norm_and_pools_after():
    model, tokens = oqc.create_model("afbo", "tiny").eval(), []
    for block in model.blocks:
        block.register_forward_hook(lambda module, inputs, output: tokens.append(output))
    logits = model(torch.randn(2, 3, 32, 32))
    mixed = tokens[-1] + tokens[-2] * torch.tensor(-2.0).sigmoid()
    assert_close(logits, model.head(model.norm(mixed).mean(1)))


@pytest.mark.parametrize(("dataset", "size", "classes"), [("cifar100", 32, 100), ("tinyimagenet", 64, 200)])
@pytest.mark.slow
def test_every_variant_of_deep_vit_is_within_half_a_percent_of_the_budget(dataset, size, classes):
    with torch.device("meta"):
        budget = count_parameters(timm_vit(size, classes, 256, 8, 8)) + 1  # the readout's γ
        counts = {variant: count_parameters(oqc.create_model(variant, dataset=dataset)) for variant in VARIANTS}
    assert counts["mlp"] == budget
    assert all(abs(count / budget - 1) <= 0.005 for count in counts.values()), counts


@pytest.mark.parametrize("variant", RIVALS)
def test_every_rival_is_matched(variant):
    with torch.device("meta"):
        budget = count_parameters(timm_vit(32, 100, 64, 4, 2))
        assert count_parameters(oqc.create_model(variant, "tiny")) == pytest.approx(budget, rel=0.01)


def test_matching_multiply_adds_counts_the_experts_that_a_token_visits():
    d, mlp = 64, 2 * 64 * 256
    moe, afbo = (oqc.create_model(ffn, "tiny", overrides=["ffn.match=macs"]) for ffn in ("moe", "afbo"))
    assert moe.hidden == round((mlp - 4 * d) / (2 * 2 * d))
    assert afbo.hidden == 4 * round(mlp / (d / 2 + d / 2 + 2 * 9 + d) / 4)
    assert count_macs(moe, IMAGE) == pytest.approx(count_macs(timm_vit(32, 100, 64, 4, 2), IMAGE), rel=0.001)


@pytest.mark.parametrize("multiple", [1, 4, 7])
def test_matching_takes_the_closest_width(multiple):
    for budget in range(40, 400, 13):
        found = match_width(lambda width: 3 * width + 5, budget, multiple, tolerance=1)
        assert found == min(range(multiple, 500, multiple), key=lambda width: abs(3 * width + 5 - budget))


def test_matching_can_fail_or_be_turned_off():
    coarse = ["ffn.gccm_groups=16"]  # widths in steps of 256
    with pytest.raises(oqc.OQCError, match="No hidden width matches"):
        oqc.create_model("oqc_lr", "tiny", overrides=coarse)
    assert oqc.create_model("oqc_lr", "tiny", overrides=[*coarse, "ffn.match=false"]).hidden == 256
    assert oqc.create_model("oqc_lr", "tiny", overrides=["ffn.hidden=40"]).blocks[0].mlp.down.in_features == 40


def test_variants_share_their_starting_weights_outside_the_ffn():
    def backbone(variant, seed):
        torch.manual_seed(seed)
        return {name: v for name, v in oqc.create_model(variant, "tiny").state_dict().items() if ".mlp." not in name}

    for variant in VARIANTS[1:]:
        assert_close(backbone(variant, 0), backbone("mlp", 0), rtol=0, atol=0)
    assert not torch.equal(backbone("mlp", 0)["pos_embed"], backbone("mlp", 1)["pos_embed"])


def test_multiply_adds_match_a_count_by_hand():
    model, d, r, tokens = oqc.create_model("oqc_lr", "tiny"), 64, 14, 64
    H = model.hidden
    attention = 4 * d * d + 2 * tokens * d
    ffn = 2 * d * H // 4 + d * H // 2 + 2 * 9 * H + H * d + 2 * d * r + 2 * r * H
    assert count_macs(model, IMAGE) == tokens * (48 * d + 4 * (attention + ffn)) + d * 100


def test_uint8_images_are_normalised_and_floats_are_not():
    model, pixels = oqc.create_model("mlp", "tiny").eval(), torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    model.use_data([], mean=(0.1, 0.2, 0.3), std=(0.5, 0.5, 0.5))
    assert_close(model(pixels), model((pixels / 255 - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) * 2))


def test_a_dropped_branch_adds_nothing():
    model, images = oqc.create_model("afbo", "tiny", overrides=["model.readout=last"]), torch.randn(2, 3, 32, 32)
    logits = model(images, torch.tensor([[0.0] * 8, [1.0] * 8]))
    assert_close(logits[0], model.head(model.norm(model.patch_embed(images) + model.pos_embed).mean(1))[0])
    assert_close(logits[1], model.eval()(images)[1])
