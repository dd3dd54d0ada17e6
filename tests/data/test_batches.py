import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.transforms import functional as tv

from oqc.config.dataset import AugmentSettings
from oqc.errors import OQCError
from oqc.tasks.images.data import batches as module
from oqc.tasks.images.data.batches import TrainBatches
from oqc.tasks.images.data.dataset import Split

MEAN, STD = (0.5, 0.45, 0.4), (0.27, 0.25, 0.28)
NONE = {
    "crop_padding": 0,
    "flip": False,
    "randaugment_ops": 0,
    "randaugment_magnitude": 9,
    "mixup": 0,
    "cutmix": 0,
    "erasing": 0,
}
EACH = {"crop_padding": 0.125, "flip": True, "randaugment_ops": 2, "mixup": 0.8, "cutmix": 1, "erasing": 0.5}

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an MPS device")


def noise(count=100, size=(19, 23)):
    """Each image is its own class. The odd size puts images at every offset in a vector register."""
    images = np.random.default_rng(0).integers(256, size=(count, 3, *size), dtype=np.uint8)
    return Split(torch.from_numpy(images), torch.arange(count))


def make(split=None, augment=EACH, device="cpu", **changes):
    split = noise() if split is None else split
    options = {"classes": len(split.labels), "mean": MEAN, "std": STD, "batch_size": 16, "seed": 0} | changes
    settings = AugmentSettings(name="test", **NONE | augment)
    return TrainBatches(split, settings, device=torch.device(device), **options)


def joined(batches):
    return [torch.cat(tensors).cpu() for tensors in zip(*batches, strict=True)]


def assert_identical(actual, expected):
    torch.testing.assert_close(joined(actual), joined(expected), rtol=0, atol=0)


class Operations(TorchDispatchMode):
    """Records the operations that give tensors on the meta device, views aside: each would be a launch."""

    def __init__(self):
        super().__init__()
        self.outputs = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.outputs += [leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf) and leaf.is_meta]
        return result


def test_without_augmentation_an_epoch_is_the_normalised_images_once_each():
    split = noise()
    images, targets = joined(make(split, {}).epoch(0))
    labels = targets.argmax(dim=1)
    assert len(labels.unique()) == 96
    assert torch.equal(targets, one_hot(labels, 100).float())
    torch.testing.assert_close(images, tv.normalize(split.images[labels] / 255, MEAN, STD))


@pytest.mark.parametrize(("asked", "size", "steps"), [(16, 16, 6), (50, 50, 2), (512, 100, 1), (1, 1, 100)])
def test_every_batch_has_the_same_form(asked, size, steps):
    batches = make(batch_size=asked)
    epoch = list(batches.epoch(0))
    assert (batches.batch_size, batches.steps_per_epoch, len(epoch)) == (size, steps, steps)
    for images, targets in epoch:
        assert (images.shape, targets.shape) == ((size, 3, 19, 23), (size, 100))
        assert images.dtype == targets.dtype == torch.float32
        assert images.is_contiguous()
        torch.testing.assert_close(targets.sum(dim=1), torch.ones(size))


@pytest.mark.parametrize("augment", [{}, {"crop_padding": 0.125}, {"flip": True}, EACH])
def test_a_channels_last_dataset_gives_the_same_contiguous_batches(augment):
    split = noise()
    strided = Split(split.images.contiguous(memory_format=torch.channels_last), split.labels)
    assert next(make(strided, augment).epoch(0)).images.is_contiguous()
    assert_identical(make(strided, augment).epoch(0), make(split, augment).epoch(0))


def test_each_seed_and_epoch_has_its_own_order_and_leaves_out_other_images():
    keys = [(0, 0), (0, 1), (1, 0), (2**32, 0), (2**70, 0)]
    orders = [joined(make(augment={}, seed=seed).epoch(epoch))[1].argmax(dim=1) for seed, epoch in keys]
    assert len({frozenset(order.tolist()) for order in orders}) == len(keys)


@pytest.mark.parametrize("key", EACH)
def test_draws_differ_between_images_steps_epochs_and_seeds(key):
    # Copies of one image leave only the draws to differ. Mixing shows in the targets.
    split = Split(noise(1).images.repeat(64, 1, 1, 1), torch.arange(64))
    augment = {key: EACH[key]}

    def outcome(batch):
        return batch.targets.amax(dim=1) if key in ("mixup", "cutmix") else batch.images

    batches = make(split, augment)
    first, *others = map(outcome, [*batches.epoch(0), *batches.epoch(1), *make(split, augment, seed=1).epoch(0)])
    assert len(first.unique(dim=0)) > 1
    assert not any(torch.equal(first, other) for other in others)


def test_turning_an_augmentation_on_leaves_the_order_and_the_other_draws():
    before = {"crop_padding": 0.125, "flip": True, "randaugment_ops": 2}
    images, targets = joined(make(augment=before).epoch(0))
    erased, same_targets = joined(make(augment=before | {"erasing": 1}).epoch(0))
    assert torch.equal(targets, same_targets)
    assert torch.equal(erased, images.masked_fill(erased == 0, 0))
    assert 0.1 < (erased == 0).float().mean() < 0.25


def test_padding_is_black_and_a_share_of_each_side():
    white = Split(torch.full((400, 3, 16, 30), 255, dtype=torch.uint8), torch.arange(400))
    images, _ = joined(make(white, {"crop_padding": 0.125}, mean=(0, 0, 0), std=(1, 1, 1)).epoch(0))
    black = images[:, 0] == 0
    assert black.all(dim=2).sum(dim=1).unique().tolist() == [0, 1, 2]
    assert black.all(dim=1).sum(dim=1).unique().tolist() == [0, 1, 2, 3, 4]


def test_mixed_targets_give_each_images_share_of_the_pixels():
    shades = torch.arange(100, dtype=torch.uint8)
    flat = Split(shades.view(-1, 1, 1, 1).repeat(1, 3, 19, 23), torch.arange(100))
    images, targets = joined(make(flat, {"mixup": 0.8, "cutmix": 1}, mean=(0, 0, 0), std=(1, 1, 1)).epoch(0))
    assert (targets.amax(dim=1) < 1).sum() > 80
    torch.testing.assert_close(images.mean(dim=(1, 2, 3)), targets @ (shades / 255))


@pytest.mark.parametrize("start", [0, 1, 5])
def test_a_resumed_epoch_is_the_tail_of_the_whole_one(start):
    batches = make()
    list(batches.epoch(0))
    assert_identical(make().epoch(3, start=start), list(batches.epoch(3))[start:])


def test_resuming_at_the_end_gives_nothing_and_beyond_it_is_refused():
    assert list(make().epoch(0, start=6)) == []
    for start in (-1, 7):
        with pytest.raises(ValueError, match="start="):
            next(make().epoch(0, start=start))


@pytest.mark.parametrize("budget", [1, 400_000])  # chunks of one batch, and of four
def test_the_chunk_size_changes_nothing(monkeypatch, budget):
    whole = make()
    monkeypatch.setattr(module, "CPU_CHUNK_BYTES", budget)
    assert_identical(make().epoch(0), whole.epoch(0))


def test_global_generators_and_the_dataset_are_left_alone():
    split = noise()
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    for augment in (EACH, {"erasing": 1, "mixup": 1}):
        list(make(split, augment).epoch(0))
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)
    assert torch.equal(split.images, noise().images)


def test_autocast_changes_nothing():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        inside = list(make().epoch(0))
    assert_identical(inside, make().epoch(0))


def test_a_memory_map_is_read_in_place(tmp_path):
    np.save(tmp_path / "images.npy", np.zeros((100, 3, 19, 23), dtype=np.uint8))
    mapped = np.load(tmp_path / "images.npy", mmap_mode="r+")
    batches = make(Split(torch.from_numpy(mapped), torch.arange(100)))
    mapped[:] = noise().images.numpy()  # a copy would miss this
    assert_identical(batches.epoch(0), make().epoch(0))


@pytest.mark.parametrize(("free", "resident"), [(2**30, True), (100_000, False)])
def test_an_epoch_never_reads_from_the_device(monkeypatch, free, resident):
    # Meta tensors hold no values, so anything that would wait for a real device raises.
    monkeypatch.setattr(module, "_free_bytes", lambda device: free)
    with Operations() as operations:
        epoch = list(make(noise(101), device="meta", batch_size=50).epoch(0))
    assert len(epoch) == 2
    assert all(tensor.is_meta for batch in epoch for tensor in batch)
    assert any(tensor.shape == (101, 3, 19, 23) for tensor in operations.outputs) == resident
    assert not any(tensor.dtype == torch.float64 for tensor in operations.outputs)  # MPS has none


def test_an_accelerator_gets_few_launches_a_step():
    split = Split(torch.zeros(1, 3, 32, 32, dtype=torch.uint8).expand(50_000, -1, -1, -1), torch.zeros(50_000).long())
    batches = make(split, device="meta", classes=100, batch_size=512)
    with Operations() as operations:
        steps = sum(1 for _ in batches.epoch(0))
    assert 0 < len(operations.outputs) < 8 * steps


def test_unusable_data_is_refused():
    with pytest.raises(OQCError, match="empty"):
        make(noise(0))
    with pytest.raises(OQCError, match="std="):
        make(std=(0.2, 0, 0.2))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)])
def test_an_accelerator_gives_the_cpus_batches_within_rounding(device):
    split = noise(1024, (32, 32))
    images, targets = joined(make(split, device=device).epoch(1))
    expected_images, expected_targets = joined(make(split).epoch(1))
    torch.testing.assert_close(targets, expected_targets)
    # A last bit can move a pixel by one level, and a later Solarize or Posterize by more.
    assert ((images - expected_images).abs() > 1e-5).float().mean() < 1e-4


@needs_cuda
def test_on_cuda_resuming_and_feeding_from_the_host_change_nothing(monkeypatch):
    whole = list(make(device="cuda").epoch(1))
    assert_identical(make(device="cuda").epoch(1, start=2), whole[2:])
    monkeypatch.setattr(module, "_free_bytes", lambda device: 0)
    assert_identical(make(device="cuda").epoch(1), whole)


@needs_cuda
@pytest.mark.parametrize("free", [2**34, 0], ids=["resident", "from the host"])
def test_on_cuda_the_host_never_waits(monkeypatch, free):
    monkeypatch.setattr(module, "_free_bytes", lambda device: free)
    torch.cuda.set_sync_debug_mode("error")
    try:
        epoch = list(make(noise(512), device="cuda", batch_size=128).epoch(0))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [batch.images.device.type for batch in epoch] == ["cuda"] * 4
