"""The default flip, what is logged about the data, and the limits on its size."""

import logging
from types import SimpleNamespace

import pytest

from oqc import load_dataset
from oqc.config.compose import compose_settings, stored_settings
from oqc.errors import OQCError
from oqc.tasks import task_for


@pytest.mark.parametrize(
    ("overrides", "flip"),
    [
        ("dataset=cifar100", True),
        ("dataset=tinyimagenet augment=strong", True),
        ("dataset=cifar100 augment=none", False),
        ("dataset=cifar100 augment.flip=false", False),
        ("dataset=digits", False),
        ("dataset=folder dataset.path=cifar100 augment=light", False),
        ("dataset=folder dataset.path=x augment.flip=true", True),
    ],
)
def test_only_known_datasets_are_mirrored_by_default(overrides, flip):
    settings = compose_settings(overrides.split())
    assert settings.augment.flip is flip
    assert stored_settings(settings.model_dump(mode="json")).augment.flip is flip


@pytest.mark.parametrize("flip", [True, False])
def test_the_summary_names_the_augmentation(caplog, flip):
    caplog.set_level(logging.INFO)
    task_for(compose_settings(["dataset=digits", f"augment.flip={flip}"])).announce()
    assert "RandAugment" in caplog.text
    assert ("flip" in caplog.text) is flip


def test_load_dataset_warns_of_leaks(make, tmp_path, caplog):
    files = make.class_folders(make.encoded(make.pixels()))
    path = make.write(tmp_path / "set", files | {"test/apple/twin.png": files["train/apple/0.png"]})
    load_dataset("folder", tmp_path, [f"dataset.path={path}"])
    assert "test/apple/twin.png" in caplog.text


@pytest.mark.parametrize(("name", "size"), [("digits", 100_000), ("digits", 4096), ("cifar100", 4096)])
def test_an_absurd_size_is_refused_before_any_work(offline, tmp_path, name, size):
    with pytest.raises(OQCError, match=f"image_size={size}"):
        load_dataset(name, tmp_path, [f"dataset.image_size={size}"])


def test_a_dataset_that_does_not_fit_the_disk_is_refused(make, own, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=100_000))
    files = make.class_folders(make.encoded(make.pixels()))
    with pytest.raises(OQCError, match="image_size=32"):
        own(files)
    assert len(own(files, image_size=16).train) == 12
