"""`dataset=folder`, and digits, which is split the same way."""

import unicodedata
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from oqc.errors import OQCError
from oqc.tasks.images.data import decode
from oqc.tasks.images.data.catalog import class_count

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.parametrize(
    "folders",
    [("train/", "val/"), ("Train/", "TEST/"), ("x/training/", "x/valid/"), ("train/train/", "test/test/")],
)
def test_given_splits_are_kept(make, own, folders):
    splits = make.pixels(("Crème brûlée", "hot dog", "train"))
    dataset = own(make.class_folders(make.encoded(splits), "", folders, " (é).PNG"))
    assert dataset.classes == ["Crème brûlée", "hot dog", "train"]
    assert make.held(dataset) == make.expected(splits)


def test_test_wins_over_val_unless_it_has_no_labels(make, own, caplog):
    train, val, test = make.encoded(make.pixels(counts=(2, 1, 1)))
    files = make.class_folders([train, val], folders=("train/", "val/"))
    assert make.held(own(files | make.class_folders([test], folders=["test/"]))) == make.expected([train, test])
    assert "val/ (3)" in caplog.text
    assert make.held(own(files | {"test/unknown/0.png": test[0][1]}, "other")) == make.expected([train, val])


def test_a_split_is_made_per_class_and_ignores_file_names(make, own):
    (images,) = make.encoded(make.pixels(counts=[8]))
    images = images[6:]  # two apples
    dataset = own(make.class_folders([images], folders=[""]), test_share=0.25)
    renamed = own(make.class_folders([images[::-1]], folders=["train/"]), "other", test_share=0.25)
    train, test = make.held(dataset)
    assert Counter(name for name, _ in test) == {"apple": 1, "crab": 2, "train": 2}
    assert [sorted(train + test)] == make.expected([images])
    assert make.everything(renamed) == make.everything(dataset)
    assert len(own({}, test_share=0.5).test) == 9


def test_accents_match_however_they_are_stored(make, own):
    files = make.class_folders(make.encoded(make.pixels(("é", "f"))))
    dataset = own({unicodedata.normalize("NFD" if "test" in k else "NFC", k): v for k, v in files.items()})
    assert dataset.classes == ["f", "é"]


def test_numbered_classes_keep_their_numbers(make, own):
    assert own(make.class_folders(make.encoded(make.pixels(("10", "2", "1"))))).classes == ["1", "2", "10"]


def test_mixed_sizes_and_a_constant_channel(make, own):
    shapes = [(5, 9), (40, 33), (100, 100)]
    files = {
        f"{name}/{n}.png": make.encode(np.full((*shape, 3), (red, 0, 0), np.uint8))
        for name, red in (("dark", 0), ("light", 255))
        for n, shape in enumerate(shapes)
    }
    dataset = own(files, image_size=12)
    assert dataset.train.images.shape == (4, 3, 12, 12)
    assert (dataset.mean, dataset.std) == ((0.5, 0, 0), (0.5, 1, 1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train/a/1.png train/b/1.png val/a/1.png", "test split.*train/b/1.png"),
        (
            "train/a/1.png train/b/1.png val/a/1.png val/c/1.png",
            r"val/c/1.png .*no train",
        ),
        ("train/a/1.png train/b/1.png train/x.png", r"train/x.png .*class folder"),
        ("a/1.png a/2.png b/1.png", r"b/1.png .*only image"),
        ("a/1.png a/2.png b/1.png b/bad.png", r"b/bad.png"),
        ("1.png 2.png", "two classes"),
        ("a/1.cr2", "no images"),
        ("train/steam/1.png bus/1.png", "train .*bus"),
        ("x/train/a/1.png y/train/a/1.png", "x/train.*y/train"),
    ],
)
def test_faults_are_named(make, own, names, message):
    files = {name: make.encode(np.full((2, 2), n, np.uint8)) for n, name in enumerate(names.split())}
    with pytest.raises(OQCError, match=message):
        own({name: b"" if "bad" in name else image for name, image in files.items()})


def test_a_class_may_have_a_splits_word_in_its_name(make, own):
    splits = make.encoded(make.pixels(("bullet_train", "test_tube/red", "test_tube/blue")))
    assert own(make.class_folders(splits[:1], folders=("",)), group_column="none").classes == [
        "bullet_train",
        "test_tube",
    ]


@pytest.mark.parametrize(("format", "suffix"), [("HEIF", ".HEIC"), ("AVIF", ".avif")])
def test_a_class_of_phone_photos_is_read(make, own, format, suffix):
    files = make.class_folders(make.encoded(make.pixels()), folders=("train/", "test/"))
    red = make.encode(np.full((40, 48, 3), (200, 30, 30), np.uint8), format)
    dataset = own(files | {f"{split}/red/1{suffix}": red for split in ("train", "test")})
    (image,) = dataset.train.images[dataset.train.labels == dataset.classes.index("red")]
    assert image.float().mean((1, 2)).tolist() == pytest.approx([200, 30, 30], abs=3)


def test_a_missing_path_is_named(make, tmp_path):
    with pytest.raises(OQCError, match=r"dataset.path=.*typo"):
        make.load("folder", tmp_path, path=tmp_path / "typo")


def test_worker_processes_give_the_same_data_and_errors(make, own, monkeypatch, tmp_path):
    files = make.class_folders(make.encoded(make.pixels()))
    expected = make.everything(own(files))
    monkeypatch.setattr(decode, "WORKERS_FROM", 0)
    monkeypatch.setattr(decode, "cpu_count", lambda: 2)
    monkeypatch.setattr(decode, "_CHUNK_BYTES", 10_000)
    assert make.everything(own(files, "again")) == expected
    (tmp_path / "again/test/crab/gone.png").symlink_to("nowhere")
    with pytest.raises(OQCError, match=r"gone\.png"):
        own({}, "again")
    with pytest.raises(OQCError, match=r"bad\.png"):
        own({"train/crab/bad.png": b""})


def test_digits(make, tmp_path):
    dataset, digits = make.load("digits", tmp_path), load_digits()
    train, test = make.held(dataset)
    expected = [
        (str(label), bytes(round(value * 255 / 16) for value in row for _ in range(3)))
        for row, label in zip(digits.data.tolist(), digits.target, strict=True)
    ]
    assert sorted(train + test) == sorted(expected)
    assert dataset.test.labels.bincount().tolist() == [round(n / 5) for n in np.bincount(digits.target)]
    assert (dataset.train.images.dtype, dataset.train.labels.dtype) == (torch.uint8, torch.int64)
    assert len(dataset.classes) == class_count("digits")
    assert dataset.fingerprint == "cd63bd1f0af570ab"  # run records hold it, so it must never change
    assert not list(tmp_path.iterdir())
    assert make.load("digits", tmp_path, image_size=16).test.images.shape == (359, 3, 16, 16)
