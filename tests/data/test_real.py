"""The real datasets against figures that were measured independently."""

from statistics import correlation

import pytest

from oqc.tasks.images.data import catalog
from oqc.tasks.images.data.copies import find_copies

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("offline")]


@pytest.fixture
def real(make, real_data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("OQC_CACHE_DIR", str(tmp_path))

    def load(kind):
        if not find_copies(catalog.OFFICIAL[kind], real_data_dir):
            pytest.skip(f"OQC_DATA_DIR holds no {kind}")
        return make.load(kind, real_data_dir, allow_partial=True)

    return load


def test_cifar100(real):
    dataset = real("cifar100")
    assert (len(dataset.train), len(dataset.test), dataset.partial) == (50_000, 10_000, False)
    assert dataset.classes == list(catalog.CIFAR100.names)
    sums = [split.images.numpy().sum(dtype="int64") for split in (dataset.train, dataset.test)]
    assert sums == [18_729_378_732, 3_755_249_331]
    assert dataset.mean == pytest.approx((0.5071, 0.4865, 0.4409), abs=5e-5)
    assert dataset.std == pytest.approx((0.2673, 0.2564, 0.2762), abs=5e-5)
    assert dataset.train.labels[:2000].bincount(minlength=100).min() >= 5
    assert dataset.fingerprint == "f38dcbe83216c6b5"


def test_tinyimagenet(real):
    dataset = real("tinyimagenet")
    assert (len(dataset.classes), dataset.classes[0], dataset.classes[-1]) == (200, "n01443537", "n12267677")
    assert dataset.test.labels.bincount().tolist() == [50] * 200
    assert set(catalog.TINYIMAGENET.aliases.values()) < set(dataset.classes)
    assert dataset.partial == (len(dataset.train) != 100_000)

    # With shuffled validation labels, the colours of a class would not agree between the splits.
    def colours(split):
        means = split.images[:10_000, :, ::8, ::8].float().mean((2, 3))
        by_class = [means[split.labels[:10_000] == label].mean(0) for label in range(200)]
        return [float(red - blue) for red, _, blue in by_class]

    assert correlation(colours(dataset.train), colours(dataset.test)) > 0.9
    if not dataset.partial:
        assert dataset.mean == pytest.approx((0.4802, 0.4481, 0.3975), abs=1e-4)
        assert dataset.std == pytest.approx((0.2764, 0.2689, 0.2816), abs=1e-4)
        assert dataset.fingerprint == "c0d8a79146dd24c1"
