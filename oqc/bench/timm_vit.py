"""The usual set-up for images: timm's VisionTransformer of the same shape, fed by a torchvision DataLoader."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from oqc.bench.peer import Peer
from oqc.config.settings import ImageSettings
from oqc.tasks.images.data.load import count_classes
from oqc.tasks.images.task import random_images


class Pictures(Dataset[tuple[Tensor, int]]):
    """Serves images as torchvision's CIFAR100 does: from an array, through PIL, one at a time."""

    def __init__(self, settings: ImageSettings, classes: int) -> None:
        size, augment = settings.dataset.image_size, settings.augment
        split = random_images(4096, size, classes)
        self.images, self.labels = split.images.permute(0, 2, 3, 1).contiguous().numpy(), split.labels.tolist()
        steps = {
            transforms.RandomCrop(size, round(augment.crop_padding * size)): augment.crop_padding,
            transforms.RandomHorizontalFlip(): augment.flip,
            transforms.RandAugment(augment.randaugment_ops, augment.randaugment_magnitude): augment.randaugment_ops,
            transforms.ToTensor(): True,
            transforms.Normalize([0.5] * 3, [0.25] * 3): True,
        }
        self.transform = transforms.Compose([step for step, wanted in steps.items() if wanted])

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        index %= len(self.labels)
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def timm_peer(settings: ImageSettings, device: torch.device) -> Peer:
    shape, classes = settings.model, count_classes(settings.dataset, settings.data_dir)
    assert shape is not None
    make_model = partial(
        VisionTransformer,
        img_size=settings.dataset.image_size,
        patch_size=shape.patch_size,
        num_classes=classes,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=shape.mlp_ratio,
        drop_path_rate=shape.drop_path,
        class_token=False,
        global_pool="avg",
        fc_norm=False,
    )
    order: list[int] = []  # the coming round's images; the loader reads it anew for each round
    loader = DataLoader(
        Pictures(settings, classes),
        settings.batch_size,
        sampler=order,
        num_workers=torch.get_num_threads(),
        persistent_workers=True,
        pin_memory=device.type == "cuda",
    )

    def batches(steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        order[:] = range(steps * settings.batch_size)
        return iter(loader)

    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(images), labels, label_smoothing=settings.label_smoothing)

    return Peer("timm", "mlp", make_model, batches, loss)
