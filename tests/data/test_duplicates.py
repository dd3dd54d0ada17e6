"""Copies of one picture, in our splits and in the user's."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oqc.errors import OQCError
from oqc.tasks.images.data.duplicates import number_pictures
from oqc.tasks.images.data.subsets import leaked, select, set_aside


def with_comment(jpeg):
    return jpeg[:2] + b"\xff\xfe\x00\x04hi" + jpeg[2:]


def turned_by_exif(jpeg):
    exif = Image.Exif()
    exif[0x0112] = 6
    block = exif.tobytes()
    return jpeg[:2] + b"\xff\xe1" + (len(block) + 2).to_bytes(2) + block + jpeg[2:]


def saved_as(format):
    def convert(content):
        file = io.BytesIO()
        Image.open(io.BytesIO(content)).save(file, format, lossless=True)
        return file.getvalue()

    return convert


@pytest.mark.parametrize(
    ("format", "copy"),
    [
        ("PNG", bytes),
        ("PNG", saved_as("WEBP")),
        ("JPEG", with_comment),
        ("JPEG", turned_by_exif),
        ("JPEG", saved_as("PNG")),
    ],
)
def test_copies_stay_together_in_our_splits_at_any_size(make, own, format, copy, tmp_path):
    (images,) = make.encoded(make.pixels(counts=[7]), format)
    files = make.class_folders([images], folders=[""])
    files |= {f"{name} copy.png": copy(content) for name, content in files.items()}
    dataset = own(files)
    assert len(np.unique(np.concatenate([dataset.train.pictures, dataset.test.pictures]))) == 21
    assert dataset.test.labels.bincount().tolist() == [2, 2, 2]
    assert leaked(dataset.train, dataset.test) == 0
    assert leaked(*select(dataset, train_subset=None, test_subset=None, holdout=0.25)) == 0
    assert own({}, image_size=2).fingerprint == dataset.fingerprint  # which decodes a JPEG at a fraction of its size


def test_a_split_without_copies_is_the_released_one(make, own):
    files = make.class_folders(make.encoded(make.pixels(counts=[7])), folders=[""])
    assert own(files).fingerprint == "6d7183dc8107cb33"


@settings(derandomize=True, deadline=None, database=None)
@given(images=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 25)), min_size=1), share=st.floats(0.05, 0.95))
def test_no_picture_is_on_both_sides_and_every_class_trains(images, share):
    labels, pictures = np.array(images).T
    aside = set_aside(labels, share, pictures, at_least=1)
    assert not set(pictures[aside]) & set(pictures[~aside])
    assert set(labels[~aside]) == set(labels)


def test_a_copy_of_a_copy_is_a_copy():
    assert number_pictures([[b"a"], [b"x"], [b"b"], [b"c", b"b"], [b"c", b"a"]]).tolist() == [0, 1, 0, 0, 0]


def test_the_users_leaks_are_counted_and_named_on_every_load(make, own, caplog):
    files = make.class_folders(make.encoded(make.pixels()))
    clean = own(files, "clean")
    assert leaked(clean.train, clean.test) == 0 and not caplog.text
    own(files | {"test/apple/twin.bmp": saved_as("BMP")(files["train/apple/0.png"])})
    caplog.clear()
    dataset = own({})
    assert leaked(dataset.train, dataset.test) == 1
    assert "1 of 7" in caplog.text and "test/apple/twin.bmp" in caplog.text and "train/apple/0.png" in caplog.text


def test_a_picture_in_two_classes_is_named_and_never_on_both_sides(make, own, caplog):
    files = make.class_folders(make.encoded(make.pixels(counts=[10])), folders=[""])
    train, test = make.held(own(files | {f"crab/twin{n}.png": files[f"apple/{n}.png"] for n in range(8)}))
    assert not {pixels for _, pixels in train} & {pixels for _, pixels in test}
    assert any("apple/0.png" in line and "crab/twin0.png" in line for line in caplog.messages)


def test_a_class_of_one_picture_cannot_be_split(make, own):
    files = make.class_folders(make.encoded(make.pixels(counts=[3])), folders=[""])
    with pytest.raises(OQCError, match=r"eel/0\.png and .*eel/1\.png"):
        own(files | dict.fromkeys(["eel/0.png", "eel/1.png"], make.encode(np.zeros((2, 2), np.uint8))))


def test_a_copy_of_an_official_dataset_that_tests_on_train_is_counted(make, miniature, tmp_path):
    train, _ = make.pixels()
    dataset = make.load("cifar100", make.write(tmp_path, make.cifar_binary([train, train[::2]])))
    assert leaked(dataset.train, dataset.test) == 6


def test_an_official_dataset_keeps_its_copies_where_they_are(make, miniature, tmp_path):
    train, test = make.pixels()
    train[:4] = [train[0]] * 4
    dataset = make.load("cifar100", make.write(tmp_path, make.cifar_binary([train, test])))
    trained, held = select(dataset, train_subset=None, test_subset=None, holdout=0.25)
    assert held.labels.bincount().tolist() == [1, 1, 1]
    assert leaked(trained, held) is None
