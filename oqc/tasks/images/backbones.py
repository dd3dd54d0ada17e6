"""Pretrained backbones: by name from timm or transformers, from a folder, or from one of our runs."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from PIL.Image import Resampling
from torch import nn

from oqc.errors import OQCError
from oqc.models.seeding import seeded
from oqc.models.weights import Weights
from oqc.records.folder import RunFolder
from oqc.tasks.images.adapted_classifier import Backbone, TransformersFeatures
from oqc.tasks.images.deep_vit import build_deep_vit
from oqc.tasks.images.pixels import Pixels, measure
from oqc.tasks.images.weights import image_settings, load_weights


class _Loaded(NamedTuple):
    network: Any
    patch_size: Any
    preprocessing: Callable[[], tuple[Pixels, Sequence[int]]]  # with the height and width that it gives
    built_for: int | None = None  # the image size, where the network must be told of another


@torch.inference_mode(False)
def load_backbone(source: Path | str, image_size: int | None = None, pixels: Pixels | None = None) -> Backbone:
    """Load from a folder if `source` is a Path, else by name. `image_size` and `pixels` default to the backbone's."""
    folder = source if isinstance(source, Path) else None
    with seeded(0), _explaining(f"Cannot load the backbone {source}", "Check its name or folder, and the network."):
        network, patch_size, preprocessing, built_for = _load(source)
    fingerprint = _fingerprint(network)  # before positions are resampled, which machines round differently

    size = image_size
    if pixels is None or size is None:
        with _explaining(f"Cannot prepare images as {source} does", "Choose another backbone."):
            pixels, (height, width) = preprocessing()
        if size is None and height != width:
            raise OQCError(f"{source} takes {height}×{width} px, and our images are square. Set adapter.image_size.")
        size = size or height
        patch = patch_size[0] if isinstance(patch_size, tuple | list) else patch_size
        if image_size and patch and size % patch:
            raise OQCError(f"adapter.image_size={size} must be a multiple of the backbone's patch size, {patch}.")

    with seeded(0), _explaining(f"{source} does not take images of {size} px", "Change adapter.image_size."):
        if size != built_for and hasattr(network, "set_input_size"):
            network.set_input_size(img_size=(size, size))
        with torch.no_grad():
            picture = torch.randn(1, 3, size, size)
            first, second = network.eval()(picture), network(picture)
        _, width = first.shape
    if not torch.allclose(first, second, atol=1e-6, equal_nan=True):
        raise OQCError(f"{source} gives random features for one picture, even in evaluation. Choose another backbone.")
    return Backbone(network, width, size, pixels, folder.name if folder else str(source), fingerprint, folder)


@contextmanager
def _explaining(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except OQCError:
        raise
    except Exception as error:  # the libraries and their hub client raise nearly anything
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise OQCError(f"{what}: {cause}. {remedy}") from error


def _load(source: Path | str) -> _Loaded:
    if isinstance(source, Path):
        if RunFolder(source).config.exists() and not (source / "config.json").exists():
            return _from_run(RunFolder(source))
        if "architecture" in json.loads((source / "config.json").read_bytes()):
            return _from_timm(f"local-dir:{source}")
        return _from_transformers(str(source))
    if source.startswith("timm/"):
        return _from_timm(f"hf-hub:{source}")
    return _from_timm(source) if source.startswith("hf-hub:") or "/" not in source else _from_transformers(source)


def _from_run(run: RunFolder) -> _Loaded:
    weights, settings = Weights(run), image_settings(run)
    if settings.model is None or settings.ffn is None:
        raise OQCError(f"{run.path} is an adapter run. Choose a run that trained a model from scratch.")
    model: Any = build_deep_vit(
        settings.model, settings.ffn, len(weights.facts["classes"]), img_size=settings.dataset.image_size
    )
    load_weights(weights, model, settings)
    model.reset_classifier(0)
    pixels = Pixels(model.normalize.mean.tolist(), model.normalize.std.tolist(), "bicubic")
    size = settings.dataset.image_size
    return _Loaded(model, settings.model.patch_size, lambda: (pixels, (size, size)), size)


def _from_timm(name: str) -> _Loaded:
    model = timm.create_model(name, pretrained=True, num_classes=0)
    config, embedding = timm.data.resolve_model_data_config(model), getattr(model, "patch_embed", None)
    size = (getattr(embedding, "img_size", None) or config["input_size"])[-2:]

    def preprocessing() -> tuple[Pixels, Sequence[int]]:
        return Pixels(config["mean"], config["std"], config["interpolation"]), size

    return _Loaded(
        model, getattr(embedding, "patch_size", None), preprocessing, size[0] if len(set(size)) == 1 else None
    )


def _from_transformers(name: str) -> _Loaded:
    try:
        import transformers
    except ImportError as error:
        raise OQCError(f"The backbone {name} needs transformers. Install oqc with its adapters extra.") from error
    with _quietly(transformers.logging):
        model, report = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    tower = "vision_model." if hasattr(model, "vision_model") else ""  # CLIP's text tower may be missing
    model = model.get_submodule(tower.rstrip("."))
    # ViT's pooler is a dense layer that most checkpoints never trained.
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None
    if missing := sorted(k for k in report["missing_keys"] if k.startswith(tower) and not k.startswith("pooler.")):
        raise OQCError(f"The backbone {name} has no weights for {missing[0]}. Choose a complete checkpoint.")

    def preprocessing() -> tuple[Pixels, Sequence[int]]:
        with _quietly(transformers.logging):
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        resample = getattr(processor, "resample", None)
        side = getattr(model.config, "image_size", None)  # what comes out of a processor that does not scale
        return measure(
            lambda picture: processor(picture, return_tensors="pt")["pixel_values"],
            "bilinear" if resample is None else Resampling(resample).name.lower(),
            side if isinstance(side, int) else 224,
        )

    return _Loaded(TransformersFeatures(model), getattr(model.config, "patch_size", None), preprocessing)


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Hides transformers' warning about unused weights, such as the old head. We check for missing weights instead."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _fingerprint(network: nn.Module) -> str:
    """A hash of the values alone, because the libraries rename and reorder weights between releases."""
    tensors = (tensor.detach().flatten().contiguous() for tensor in network.state_dict().values())
    digests = sorted(hashlib.sha256(tensor.view(torch.uint8).numpy().data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
