"""The usual set-up: timm's VisionTransformer of the same shape, fed by a torchvision DataLoader."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from oqc.bench.contender import Contender, warm_up
from oqc.bench.meters import now, repeated
from oqc.bench.ours import LR, noise
from oqc.config.settings import Settings
from oqc.models.counting import count_macs, count_parameters, random_input
from oqc.records.benchmark import BenchmarkEntry
from oqc.training.compiling import can_compile
from oqc.training.runtime import has_bfloat16


class Pictures(Dataset[tuple[Tensor, int]]):
    """Serves images as torchvision's CIFAR100 does: from an array, through PIL, one at a time."""

    def __init__(self, settings: Settings, classes: int) -> None:
        size, augment = settings.dataset.image_size, settings.augment
        split = noise(4096, size, classes)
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


def peer_contenders(settings: Settings, classes: int, device: torch.device) -> Iterator[Contender]:
    """Yield timm in float32, in bfloat16, and compiled in the faster of the two that the hardware supports."""
    order: list[int] = []  # the coming round's images; the loader reads it anew for each round
    loader = DataLoader(
        Pictures(settings, classes),
        settings.batch_size,
        sampler=order,
        num_workers=torch.get_num_threads(),
        persistent_workers=True,
        pin_memory=device.type == "cuda",
    )
    fastest = "bfloat16" if has_bfloat16(device) else "float32"
    for precision, compiled in [("float32", False), ("bfloat16", False), (fastest, True)]:
        if not compiled or settings.compile is not False:
            yield _contender(settings, classes, device, loader, order, precision, compiled)


def _contender(
    settings: Settings,
    classes: int,
    device: torch.device,
    loader: DataLoader[tuple[Tensor, int]],
    order: list[int],
    precision: str,
    compiled: bool,
) -> Contender:
    shape, size = settings.model, settings.dataset.image_size
    assert shape is not None
    model = VisionTransformer(
        img_size=size,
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
    ).to(device)
    entry = BenchmarkEntry(
        name=f"timm in {precision}{', compiled' if compiled else ''}",
        kind="timm",
        variant="mlp",
        precision=precision,
        compiled=compiled,
        params=count_parameters(model),
        macs=count_macs(model, random_input(1, 3, size, size)),
    )
    if precision == "bfloat16" and not has_bfloat16(device):
        note = "not measured. This hardware only emulates bfloat16, and a ratio to that would flatter us."
        return Contender(entry.model_copy(update={"note": note}))

    if compiled and not can_compile(device):
        note = "not measured, because torch.compile fails on this machine. On a CPU it needs a C++ compiler."
        return Contender(entry.model_copy(update={"note": note}))

    if compiled:
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=settings.optimizer.weight_decay or 0)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")

    def step(images: Tensor, labels: Tensor) -> None:
        images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        with autocast:
            loss = F.cross_entropy(model(images), labels, label_smoothing=settings.label_smoothing)
        optimizer.zero_grad()
        loss.backward()
        if settings.clip_norm is not None:
            nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        optimizer.step()

    def loaded(steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        order[:] = range(steps * settings.batch_size)
        return iter(loader)

    def train(steps: int) -> float:
        start = None
        for images, labels in loaded(steps):
            # From the first batch on: a real epoch is too long for the wait on it to count.
            start = start or now(device)
            step(images, labels)
        return now(device) - (start or 0.0)

    [(images, labels)] = loaded(1)
    resident = images.to(device)

    def infer(steps: int) -> float:
        model.eval()
        with torch.no_grad(), autocast:
            seconds = repeated(lambda: model(resident), device)(steps)
        model.train()
        return seconds

    peak = warm_up(lambda: step(images, labels), model, [optimizer], device)
    infer(1)
    return Contender(entry.model_copy(update={"peak_memory_bytes": peak}), train, infer)
