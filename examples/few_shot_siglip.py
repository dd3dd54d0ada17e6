"""Few-shot classification with SigLIP: zero-shot, an adapter in each tower, and cross-modal adapters.

    python examples/few_shot_siglip.py --out runs/few_shot
    python examples/few_shot_siglip.py --dataset folder dataset.path=photos dataset.image_size=224 --classes cat dog

There is no new head: each image gets the class whose caption is nearest. Nothing is tuned.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from saved_results import SavedResults
from torch import Tensor

import oqc

TREES = ["maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"]
KINDS = {"zero-shot": None, "each tower": "pfeiffer", "cross-modal": "cross_modal"}
LEARNING_RATE, BATCH, BOTTLENECK = 1e-3, 8, 32

Examples = tuple[Tensor, Tensor]  # uint8 images, and their indices in the chosen classes


def measure(options: Any, kind: str | None, train: Examples, test: Examples) -> dict[str, Any]:
    torch.manual_seed(options.seed)
    device, start = torch.accelerator.current_accelerator(True) or torch.device("cpu"), time.process_time()
    model = hf.AutoModel.from_pretrained(options.model, attn_implementation="eager").requires_grad_(False).to(device)
    processor = hf.AutoProcessor.from_pretrained(options.model)
    captions = [f"a photo of a {name.replace('_', ' ')}." for name in options.classes]
    words = processor(text=captions, padding="max_length", return_tensors="pt").to(device)  # as SigLIP was trained

    def logits(images: Tensor) -> Tensor:
        pixels = processor(images=images, return_tensors="pt").to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=options.bfloat16):
            return model(**words, **pixels).logits_per_image.float().cpu()

    if kind:
        oqc.add_adapters(model, kind, size=BOTTLENECK, layers=range(-options.layers, 0))
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
        order = torch.Generator().manual_seed(options.seed)
        batches = [
            rows for _ in range(options.epochs) for rows in torch.randperm(len(train[0]), generator=order).split(BATCH)
        ]
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
        for rows in batches:
            torch.nn.functional.cross_entropy(logits(train[0][rows]), train[1][rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        oqc.save_adapters(model, options.out / kind)
    with torch.no_grad():
        right = torch.cat([logits(images).argmax(1) for images in test[0].split(50)]) == test[1]
    return {
        "accuracy": round(100 * right.float().mean().item(), 2),
        "images": len(right),
        "trained": oqc.describe_adapters(model).trainable,
        "cpu_seconds": round(time.process_time() - start),
    }


def sample(split: Any, labels: list[int], count: int, seed: int) -> Examples:
    """Up to `count` images of each label."""
    order = torch.randperm(len(split.labels), generator=torch.Generator().manual_seed(seed))
    rows = torch.cat([order[split.labels[order] == label][:count] for label in labels])
    return split.images[rows], torch.tensor([labels.index(label) for label in split.labels[rows].tolist()])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", nargs="+", default=["cifar100"], help="its name for oqc train, and overrides")
    parser.add_argument("--classes", nargs="+", default=TREES)
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--shots", type=int, default=8, help="images of each class to train on")
    parser.add_argument("--test-images", type=int, default=50, help="at most, of each class")
    parser.add_argument("--layers", type=int, default=4, help="the upper layers of each tower to adapt")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--bfloat16", action="store_true", help="mixed precision, for hardware that has it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/few_shot"))
    options = parser.parse_args(arguments)

    data = oqc.load_dataset(options.dataset[0], overrides=options.dataset[1:])
    if unknown := [name for name in options.classes if name not in data.classes]:
        raise SystemExit(f"There is no class {unknown[0]}. Give --classes from: {', '.join(data.classes)}.")
    labels = [data.classes.index(name) for name in options.classes]
    train, test = (
        sample(data.train, labels, options.shots, options.seed),
        sample(data.test, labels, options.test_images, 0),
    )
    protocol = {key: value for key, value in vars(options).items() if key != "out"} | {"data": data.fingerprint}
    saved = SavedResults(options.out / "results.json", protocol)
    for row, kind in KINDS.items():
        saved.get_or_measure(row, partial(measure, options, kind, train, test))


if __name__ == "__main__":
    main()
