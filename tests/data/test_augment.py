"""Each augmentation against torchvision's, which is given one image at a time."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare, ks_2samp
from torchvision import transforms
from torchvision.transforms import functional as tv
from torchvision.transforms import v2
from torchvision.transforms.autoaugment import _apply_op

from oqc.tasks.images.data.augment.crop import crop, draw_crop, draw_flip, flip
from oqc.tasks.images.data.augment.mixing import draw_erasing, draw_mixing, erase_, mix_
from oqc.tasks.images.data.augment.randaugment import OPERATIONS, RandAugment, draw_randaugment

CPU = torch.device("cpu")
SIZE = (24, 32)  # not square, so that swapped axes show
SAME_DISTRIBUTION = 1e-3  # the least p-value; all samples are seeded


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def seeded_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def pictures(rng, size=SIZE):
    """Noise, a narrow range, a dark picture, one with a constant channel, a nearly flat one, black, white."""
    noise = rng.integers(256, size=(7, 3, *size))
    noise[1] = 90 + noise[1] // 4
    noise[2] = noise[2] ** 3 // 256**2
    noise[3, 1] = 77
    noise[4] = np.where(noise[4] < 8, 10, 200)
    noise[5], noise[6] = 0, 255
    return torch.from_numpy(noise.astype(np.uint8))


def torchvision_operation(image, choice, magnitude):
    name = OPERATIONS[choice // 2]
    levels, signed = transforms.RandAugment()._augmentation_space(31, image.shape[1:])[name]
    level = float(levels[magnitude]) if levels.ndim else 0.0
    return _apply_op(image, name, -level if signed and choice % 2 else level, tv.InterpolationMode.NEAREST, None)


def assert_matches_torchvision(images, choices, magnitude):
    actual = RandAugment(magnitude, images.shape[2:], CPU)(images, choices)
    for image, row, result in zip(images, choices.tolist(), actual, strict=True):
        for choice in row:
            image = torchvision_operation(image, choice, magnitude)
        assert torch.equal(result, image), [OPERATIONS[choice // 2] for choice in row]


def test_the_operations_are_torchvisions():
    assert sorted(OPERATIONS) == sorted(transforms.RandAugment()._augmentation_space(31, SIZE))


@pytest.mark.parametrize(
    ("magnitude", "size"), [(0, SIZE), (9, (32, 32)), (9, (8, 8)), (17, (33, 21)), (30, SIZE), (9, (2, 2))]
)
def test_every_operation_and_sign_equals_torchvision(rng, magnitude, size):
    images = pictures(rng, size)
    choices = np.arange(28, dtype=np.uint8).repeat(len(images))
    assert_matches_torchvision(images.repeat(28, 1, 1, 1), choices[:, None], magnitude)


@pytest.mark.parametrize("magnitude", range(31))
def test_every_magnitude_equals_torchvision(rng, magnitude):
    images = pictures(rng)[:1].repeat(28, 1, 1, 1)
    assert_matches_torchvision(images, rng.permutation(28).astype(np.uint8)[:, None], magnitude)


@pytest.mark.parametrize("count", [1, 70])
def test_each_image_gets_its_own_sequence_of_operations(rng, count):
    images = pictures(rng).repeat(10, 1, 1, 1)[:count]
    assert_matches_torchvision(images, draw_randaugment(rng, count, 3), 9)


def test_pairs_of_operations_are_equally_likely(rng):
    first, second = draw_randaugment(rng, 30_000, 2).astype(int).T
    assert chisquare(np.bincount(28 * first + second, minlength=28**2)).pvalue > SAME_DISTRIBUTION


def test_crop_equals_torchvision(rng):
    images = pictures(rng).repeat(10, 1, 1, 1)
    corners = draw_crop(rng, len(images), (3, 4))
    for image, corner, result in zip(images, corners.tolist(), crop(images, corners, (3, 4)), strict=True):
        assert torch.equal(result, tv.crop(tv.pad(image, [4, 3]), *corner, *SIZE))


def test_windows_are_equally_likely(rng):
    windows, counts = np.unique(draw_crop(rng, 5000, (3, 4)), axis=0, return_counts=True)
    assert windows.tolist() == [[top, left] for top in range(7) for left in range(9)]
    assert chisquare(counts).pvalue > SAME_DISTRIBUTION


def test_half_of_the_images_flip_as_in_torchvision(rng):
    images = pictures(rng)[:4]
    expected = torch.stack([tv.hflip(images[0]), images[1], images[2], tv.hflip(images[3])])
    assert torch.equal(flip(images, np.array([True, False, False, True])), expected)
    assert draw_flip(rng, 10_000).mean() == pytest.approx(0.5, abs=0.02)


def test_erasing_equals_torchvision(rng):
    images = pictures(rng).repeat(5, 1, 1, 1) + 1.0
    boxes = draw_erasing(rng, len(images), SIZE, 0.7)
    results = erase_(images.clone(), boxes)
    for image, (top, left, bottom, right), result in zip(images, boxes.tolist(), results, strict=True):
        assert torch.equal(result, tv.erase(image, top, left, bottom - top, right - left, torch.tensor(0.0)))


@pytest.mark.usefixtures("seeded_torch")
def test_erased_boxes_are_distributed_like_torchvisions(rng):
    reference, image = transforms.RandomErasing(), torch.zeros(3, *SIZE)
    expected = [reference.get_params(image, reference.scale, reference.ratio, [0])[:4] for _ in range(2000)]
    boxes = draw_erasing(rng, 40_000, SIZE, 0.25)
    boxes = boxes[boxes.any(axis=1)]
    assert len(boxes) / 40_000 == pytest.approx(0.25, abs=0.01)
    assert boxes.max(axis=0)[2:].tolist() == list(SIZE)
    actual = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    assert ks_2samp(actual, expected, method="asymp").pvalue.min() > SAME_DISTRIBUTION


@pytest.mark.usefixtures("seeded_torch")
@pytest.mark.parametrize("reference", [v2.MixUp(alpha=0.8, num_classes=4), v2.CutMix(num_classes=4)])
def test_mixing_equals_torchvision_within_float32_rounding(reference):
    """Three batches in one call, and for each image a draw of torchvision's own."""
    images, labels = torch.randn(3, 4, 3, *SIZE), torch.arange(4)
    weights, boxes, expected = [], [], []
    for batch in images:
        for row in range(4):
            draw = reference.make_params([batch])
            left, top, right, bottom = draw.get("box", (0, 0, 0, 0))
            weights.append(draw.get("lam", 1))
            boxes.append((top, left, bottom, right))
            draw |= {"labels": labels, "batch_size": 4}
            expected.append([reference.transform(value, draw)[row] for value in (batch, labels)])
    actual = mix_(images.flatten(0, 1), torch.eye(4).repeat(3, 1), np.array(weights), np.array(boxes), 4)
    for result, rows in zip(actual, zip(*expected, strict=True), strict=True):
        torch.testing.assert_close(result, torch.stack(rows), rtol=0, atol=1e-6)


@pytest.mark.usefixtures("seeded_torch")
@pytest.mark.parametrize(("mixup", "cutmix", "blended_share"), [(0.2, 0, 1), (0, 2.0, 0), (0.8, 3.0, 0.5)])
def test_mixing_draws_are_distributed_like_torchvisions(rng, mixup, cutmix, blended_share):
    weights, boxes = draw_mixing(rng, 8000, SIZE, mixup, cutmix)
    blended, cut = weights < 1, (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    assert not (blended & cut).any()
    assert blended.mean() == pytest.approx(blended_share, abs=0.03)
    assert cut.mean() == pytest.approx(1 - blended_share, abs=0.03)
    batch = [torch.zeros(1, 3, *SIZE)]
    if mixup:
        reference = v2.MixUp(alpha=mixup)
        expected = [reference.make_params(batch)["lam"] for _ in range(1000)]
        assert ks_2samp(weights[blended], expected, method="asymp").pvalue > SAME_DISTRIBUTION
    if cutmix:
        reference = v2.CutMix(alpha=cutmix)
        expected = [reference.make_params(batch)["box"] for _ in range(1000)]  # x before y
        assert ks_2samp(boxes[cut][:, [1, 0, 3, 2]], expected, method="asymp").pvalue.min() > SAME_DISTRIBUTION
