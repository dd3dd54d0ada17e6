"""A backbone gives the features that its own library gives for the same picture."""

import json

import pytest
import torch
import transformers as hf
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import oqc
from oqc.tasks.images.pixels import Pixels, measure

SQUARE = {"height": 32, "width": 32}
SIZED, CROPPED = {"size": SQUARE}, {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.3}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
CVT = {"embed_dim": [8, 8, 16], "num_heads": [1, 1, 2], "depth": [1, 2, 3], "initializer_range": 0.3}


def pooled(output):
    return output.pooler_output.flatten(1)


def first_token(output):
    return output.last_hidden_state[:, 0]


def mean_of_map(output):
    return output.last_hidden_state.mean((2, 3))


# The model and its config, the processor and its keys, and the features within the model's output.
QUICK = {
    "bgr": ("MobileViT", {"hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 7}, "MobileViT", CROPPED, pooled),
    "bytes": (
        "ViT",
        VIT,
        "ViT",
        SIZED | {"do_rescale": False, "image_mean": [90, 99, 120], "image_std": 60},
        first_token,
    ),
    "masked": ("ViTMAE", VIT, "ViT", SIZED, first_token),
}
SLOW = {
    "divides twice": (
        "EfficientNet",
        {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
        "EfficientNet",
        SIZED | {"rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0},
        pooled,
    ),
    "dinov2": ("Dinov2", VIT, "Bit", CROPPED, pooled),
    "deit": ("DeiT", VIT, "DeiT", SIZED | {"crop_size": SQUARE}, first_token),
    "beit": ("Beit", VIT, "Beit", SIZED | {"do_normalize": False}, pooled),
    "clip": ("CLIPVision", VIT, "CLIP", CROPPED, pooled),
    "siglip": ("SiglipVision", VIT, "Siglip", SIZED, pooled),
    "ijepa": ("IJepa", VIT, "ViT", SIZED, lambda output: output.last_hidden_state.mean(1)),
    "swin": ("Swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}, "ViT", SIZED, pooled),
    "convnext": ("ConvNext", STAGES | {"num_stages": 2}, "ConvNext", {"size": CROPPED["size"], "crop_pct": 1}, pooled),
    "resnet": ("ResNet", STAGES, "ConvNext", {"size": CROPPED["size"], "crop_pct": 1}, pooled),
    "segformer": ("Segformer", STAGES | {"num_encoder_blocks": 2}, "Segformer", SIZED, mean_of_map),
    "cvt": ("Cvt", CVT, "ViT", SIZED, lambda output: output.cls_token_value[:, 0]),
}


def picture(side):
    """Smooth and of high contrast, so that filters differ on it and bicubic ones overshoot."""
    coarse = torch.randn(1, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return (torch.nn.functional.interpolate(coarse, side, mode="bicubic") * 90 + 128).clamp(0, 255).to(torch.uint8)


def probe(folder, *overrides):
    """The model, whose head is taken off, and a list that collects the pixels which its backbone gets."""
    overrides = [f"adapter.backbone={folder}", *overrides]
    model, seen = oqc.create_model(adapter="linear_probe", dataset="digits", overrides=overrides), []
    model.use_data(list("0123456789"), (0.9, 0.9, 0.9), (0.1, 0.1, 0.1))
    model.head = torch.nn.Identity()
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return model, seen


def saved(folder, name, config, processor_name, keys):
    torch.manual_seed(0)
    network = getattr(hf, f"{name}Model")(getattr(hf, f"{name}Config")(**config))
    processor = getattr(hf, f"{processor_name}ImageProcessor")(**keys)
    for module in network.modules():  # untrained statistics let the signal of a deep network die out
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_parameters()
            module.momentum = 1.0
    network.train()(processor(torch.randint(256, (16, 3, 32, 32), dtype=torch.uint8), return_tensors="pt").pixel_values)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network.eval(), processor


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)])
@torch.no_grad()
def test_transformers(case, tmp_path):
    *recipe, features = (QUICK | SLOW)[case]
    network, processor = saved(tmp_path, *recipe)
    network.config.mask_ratio = 0.0
    model, seen = probe(tmp_path)
    wanted = features(network(processor(picture(32), return_tensors="pt").pixel_values))
    torch.testing.assert_close(model(picture(32)), wanted, atol=2e-3 * wanted.std().item(), rtol=0)
    assert not torch.allclose(model(picture(32).flip(1)), wanted, atol=2e-2 * wanted.std().item())
    assert torch.equal(model(picture(32)), model(picture(32)))

    level = 1 / 255 / model.normalize.std.min().item()  # the library rounds to bytes
    for side in (12, 80):
        model(picture(side))
        difference = (seen[-1] - processor(picture(side), return_tensors="pt").pixel_values).abs()
        assert difference.mean() < 0.5 * level


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_timm(backbones, interpolation, tmp_path):
    import timm

    config = json.loads((backbones["timm"] / "config.json").read_bytes())
    config["pretrained_cfg"] |= {"interpolation": interpolation, "crop_pct": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(backbones["timm"] / "model.safetensors")
    network = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    model, seen = probe(tmp_path)
    for side in (8, 40, 16):
        pixels = transform(Image.fromarray(picture(side)[0].permute(1, 2, 0).numpy()))[None]
        features = model(picture(side))
        assert (seen[-1] - pixels).abs().mean() < 0.5 / 255 / 0.4
    torch.testing.assert_close(features, network(pixels))


def test_a_classifier_that_kept_only_the_image_tower(tmp_path):
    text = VIT | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    network = hf.CLIPForImageClassification(hf.CLIPConfig(vision_config=VIT, text_config=text)).eval()
    processor = hf.CLIPImageProcessor(**CROPPED)
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    wanted = pooled(network.vision_model(processor(picture(32), return_tensors="pt").pixel_values))
    torch.testing.assert_close(probe(tmp_path)[0](picture(32)), wanted, atol=1e-3, rtol=0)

    network.vision_model.post_layernorm = torch.nn.Identity()
    network.save_pretrained(tmp_path)
    with pytest.raises(oqc.OQCError, match="post_layernorm"):
        probe(tmp_path)


def test_a_run_keeps_its_order_of_channels(train, tmp_path):
    saved(tmp_path / "net", "ViT", VIT, "MobileViT", CROPPED)
    run, _ = train(tmp_path, "adapter=linear_probe", f"adapter.backbone={tmp_path / 'net'}", "analyze=false")
    model = oqc.load_model(run)
    model.head = torch.nn.Identity()
    assert torch.equal(model(picture(12)), probe(tmp_path / "net")[0](picture(12)))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"size": SQUARE, "do_pad": True, "pad_size": {"height": 40, "width": 40}}, "processor"),
        ({"size": SQUARE, "resample": 1}, "lanczos"),
        ({"size": {"height": 32, "width": 16}}, "image_size"),
    ],
)
def test_what_we_cannot_reproduce_is_refused(keys, cause, tmp_path):
    saved(tmp_path, "ViT", VIT, "ViT", SIZED)
    hf.ViTImageProcessor(**keys).save_pretrained(tmp_path)
    with pytest.raises(oqc.OQCError, match=cause):
        probe(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        torch.sqrt,
        lambda x: x / x.max(),
        lambda x: x.flip(-1),
        lambda x: x.mean(1, True).expand_as(x),
        lambda x: x[None],
    ],
)
def test_other_maps_of_pixels_are_noticed(change):
    from torchvision.transforms.functional import to_tensor

    assert measure(lambda image: to_tensor(image)[None, [1, 2, 0]], "bilinear", 8)[0].channels == [1, 2, 0]
    with pytest.raises(ValueError, match="processor"):
        measure(lambda image: change(to_tensor(image)[None]), "bilinear", 8)


def test_resizing_makes_no_tensor_on_the_cpu():
    """A copy from the CPU inside the training step turns CUDA graphs off."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert function is not torch.ops.aten.lift_fresh.default  # which wraps each tensor made from a Python list
            return function(*args, **(kwargs or {}))

    pixels, images = Pixels((0.1, 0.2, 0.3), (0.4, 0.5, 0.6), "bicubic", (2, 0, 1)), picture(12) / 50.0 - 2
    with NoCopies():
        arranged = pixels.arranged(images, 20)
    mean, std = torch.tensor([pixels.mean, pixels.std])[..., None, None]
    scaled = torch.nn.functional.interpolate(images, 20, mode="bicubic", antialias=True)
    assert torch.equal(arranged, scaled.clamp(-mean / std, (1 - mean) / std)[:, [2, 0, 1]])


def test_random_features_are_refused(backbones, monkeypatch):
    from timm.models.vision_transformer import VisionTransformer

    monkeypatch.setattr(VisionTransformer, "forward", lambda self, images: torch.rand(len(images), 4))
    with pytest.raises(oqc.OQCError, match="random"):
        probe(backbones["timm"])
