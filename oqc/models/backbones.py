"""Pretrained backbones: by name from timm or transformers, from a folder, or from one of our runs."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from torch import nn

from oqc.config.compose import stored_settings
from oqc.errors import OQCError
from oqc.models.adapted_classifier import Backbone, TransformersFeatures
from oqc.models.classifier import Normalize
from oqc.models.matching import build_deep_vit, seeded
from oqc.models.weights import Weights
from oqc.records.folder import RunFolder


class _Loaded(NamedTuple):
    network: Any
    normalize: Normalize
    image_size: int  # as it was trained
    patch_size: Any


@torch.inference_mode(False)
def load_backbone(source: Path | str, image_size: int | None = None) -> Backbone:
    """From a folder if `source` is a Path, else by name. `image_size` defaults to the backbone's own."""
    folder = source if isinstance(source, Path) else None
    with seeded(0), _explaining(f"Cannot load the backbone {source}", "Check its name or folder, and the network."):
        network, normalize, own_size, patch_size = _load(source)
    fingerprint = _fingerprint(network)  # before positions are resampled, which machines round differently

    size = image_size or own_size
    patch = patch_size[0] if isinstance(patch_size, tuple | list) else patch_size
    if image_size and patch and size % patch:
        raise OQCError(f"adapter.image_size={size} must be a multiple of the backbone's patch size, {patch}.")
    with seeded(0), _explaining(f"{source} does not take images of {size} px", "Change adapter.image_size."):
        if size != own_size and hasattr(network, "set_input_size"):
            network.set_input_size(img_size=(size, size))
        with torch.no_grad():
            _, width = network.eval()(torch.zeros(1, 3, size, size)).shape
    return Backbone(network, width, size, normalize, folder.name if folder else str(source), fingerprint, folder)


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
    weights, settings = Weights(run), stored_settings(run.read_config())
    if settings.model is None or settings.ffn is None:
        raise OQCError(f"{run.path} is an adapter run. Choose a run that trained a model from scratch.")
    model: Any = build_deep_vit(
        settings.model, settings.ffn, len(weights.classes), img_size=settings.dataset.image_size
    )
    weights.load_into(model, settings)
    model.reset_classifier(0)
    normalize = Normalize(model.normalize.mean.tolist(), model.normalize.std.tolist())
    return _Loaded(model, normalize, settings.dataset.image_size, settings.model.patch_size)


def _from_timm(name: str) -> _Loaded:
    model = timm.create_model(name, pretrained=True, num_classes=0)
    config, embedding = model.pretrained_cfg, getattr(model, "patch_embed", None)
    size = (getattr(embedding, "img_size", None) or config["input_size"])[-1]
    return _Loaded(model, _normalize(config["mean"], config["std"]), size, getattr(embedding, "patch_size", None))


def _from_transformers(name: str) -> _Loaded:
    try:
        import transformers
    except ImportError as error:
        raise OQCError(f"The backbone {name} needs transformers. Install oqc with its adapters extra.") from error
    with _quietly(transformers.logging):
        model, report = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    model = getattr(model, "vision_model", model)  # the image tower of CLIP and its kin
    # ViT's pooler is a dense layer that most checkpoints never trained.
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise OQCError(f"The backbone {name} has no weights for {missing[0]}. Choose a complete checkpoint.")

    size = (processor.get("do_center_crop") is not False and processor.get("crop_size")) or processor.get("size")
    size = min(filter(None, size.values())) if isinstance(size, dict) else size or model.config.image_size
    statistics = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0, 1)
    patch_size = getattr(model.config, "patch_size", None)
    return _Loaded(TransformersFeatures(model), _normalize(*statistics), size, patch_size)


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Its report on unused weights, such as the old head, would alarm at every run. We check what matters."""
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


def _normalize(mean: Any, std: Any) -> Normalize:
    return Normalize(*(torch.tensor(value, dtype=torch.float32).expand(3).tolist() for value in (mean, std)))


def _fingerprint(network: nn.Module) -> str:
    """Of the values alone, as the libraries rename and reorder weights between releases."""
    tensors = (tensor.detach().flatten().contiguous() for tensor in network.state_dict().values())
    digests = sorted(hashlib.sha256(tensor.view(torch.uint8).numpy().data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
