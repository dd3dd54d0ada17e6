"""The official datasets in every form, whole and damaged."""

import hashlib
import os
import pickle
import random
import re
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oqc.errors import OQCError
from oqc.tasks.images.data.layouts.pickles import read_pickle

pytestmark = pytest.mark.usefixtures("miniature")
seeded = settings(
    max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

ANNOTATIONS = "tiny-imagenet-200/val/val_annotations.txt"
CLUTTER = [".DS_Store", "Thumbs.db", "._0.png", ".ipynb_checkpoints/0-checkpoint.png", "__MACOSX/a/0.png"]


def cifar_copies(make, splits):
    pngs = make.encoded(splits)
    stated = ["apple", "cra", "train"]
    hub = "datasets--uoft-cs--cifar100/snapshots/aadb/cifar100"
    return {
        "python archive": {"cifar-100-python.tar.gz": make.archive(make.cifar_python(splits), ".tar.gz")},
        "binary archive": {"cifar-100-binary.tar.gz": make.archive(make.cifar_binary(splits), ".tar.gz")},
        "torchvision": make.cifar_python(splits),
        "pickled again": make.cifar_python(splits, protocol=5),
        "in a folder": {f"CIFAR100/{name}": value for name, value in make.cifar_binary(splits).items()},
        "data_dir itself": {name.partition("/")[2]: value for name, value in make.cifar_python(splits).items()},
        "class folders": make.class_folders(pngs, "cifar-100/"),
        "bitmaps": make.class_folders(make.encoded(splits, "BMP"), "cifar_100/", ("Train/", "val/"), ".BMP"),
        "zip": {"cifar100/archive.zip": make.archive(make.class_folders(pngs), ".zip")},
        "parquet": {
            f"{hub}/train-00000-of-00002.parquet": make.parquet(pngs[0][:5], make.CIFAR, stated=stated),
            f"{hub}/train-00001-of-00002.parquet": make.parquet(pngs[0][5:], make.CIFAR, stated=stated),
            f"{hub}/test-00000-of-00001.parquet": make.parquet(pngs[1], make.CIFAR, stated=stated),
        },
    }


def tiny_copies(make, splits):
    official, root = make.tiny_official(splits), "tiny-imagenet-200/"
    without_val = {name: value for name, value in official.items() if "/val/images/" not in name}
    val = list(enumerate(splits[1]))
    # On the hub the goose has another id, which moves it to the end.
    names, stated = ("n01443537", "n02124075", "n01855672"), ("n01443537", "n02124075", "n07646821")
    train, valid = (make.parquet(split, names, ("image", "label"), stated) for split in splits)

    def sorted_into(pattern):
        return without_val | {root + pattern.format(name=name, n=n): content for n, (name, content) in val}

    return {
        "folder": official,
        "zip": {"tiny-imagenet-200.zip": make.archive(official, ".zip")},
        "tar": {"TinyImageNet.tar": make.archive({f"./{k}": v for k, v in official.items()}, ".tar")},
        "nested twice": make.tiny_official(splits, root * 2),
        "nested and not": official | make.tiny_official(splits, root * 2),
        "data_dir itself": make.tiny_official(splits, ""),
        "val/class": sorted_into("val/{name}/val_{n}.JPEG"),
        "val/class/images": sorted_into("val/{name}/images/val_{n}.JPEG"),
        "val/images/class": sorted_into("val/images/{name}/val_{n}.JPEG"),
        "half sorted": without_val
        | {f"{root}val/{name if n % 2 else 'images'}/val_{n}.JPEG": content for n, (name, content) in val},
        "parquet": {
            "data/train-00000-of-00001-13.parquet": train,
            "data/valid-00000-of-00001-70.parquet": valid,
        },
    }


@pytest.mark.parametrize("kind", ["cifar100", "tinyimagenet"])
def test_every_layout_and_order_gives_the_same_dataset(make, tmp_path, kind):
    splits, copies = (make.pixels(), cifar_copies) if kind == "cifar100" else (make.jpegs(), tiny_copies)
    first = None
    for n, layout in enumerate(copies(make, splits)):
        shuffled = [random.Random(n).sample(split, len(split)) for split in splits]
        dataset = make.load(kind, make.write(tmp_path / str(n), copies(make, shuffled)[layout]))
        first = first or make.everything(dataset)
        assert make.held(dataset) == make.expected(splits), layout
        assert make.everything(dataset) == first, layout
        assert not dataset.partial


def test_jpegs_are_fingerprinted_and_ordered_by_their_files_alone(make, tmp_path):
    splits = make.jpegs()
    keys = [
        sorted(
            hashlib.sha256(content).digest()[:16] + struct.pack(">I", make.TINY.index(name)) for name, content in split
        )
        for split in splits
    ]
    expected = hashlib.sha256(b"".join(hashlib.sha256(b"".join(split)).digest() for split in keys))
    dataset = make.load("tinyimagenet", make.write(tmp_path, make.tiny_official(splits)))
    assert dataset.fingerprint == expected.hexdigest()[:16]
    assert dataset.train.labels.tolist() == [key[-1] for key in keys[0]]


@pytest.mark.parametrize("change", ["pixel", "label", "split"])
def test_any_change_gives_another_fingerprint(make, tmp_path, change):
    train, test = make.pixels()
    before = make.load("cifar100", make.write(tmp_path / "a", make.cifar_binary([train, test])))
    if change == "pixel":
        test[0][1][5, 5, 0] ^= 1
    elif change == "label":
        train[0], train[-1] = (train[0][0], train[-1][1]), (train[-1][0], train[0][1])
    else:
        train[0], test[0] = test[0], train[0]
    after = make.load("cifar100", make.write(tmp_path / "b", make.cifar_binary([train, test])))
    assert after.fingerprint != before.fingerprint


def test_statistics_are_those_of_the_train_images(make, tmp_path):
    splits = make.pixels()
    dataset = make.load("cifar100", make.write(tmp_path, make.cifar_binary(splits)))
    values = np.stack([image for _, image in splits[0]]).reshape(-1, 3) / 255
    assert dataset.mean == pytest.approx(values.mean(0), rel=1e-12)
    assert dataset.std == pytest.approx(values.std(0), rel=1e-12)


@seeded
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \r\n\r\n"]),
    separator=st.sampled_from(["\t", " ", "    ", " \t", ","]),
    clutter=st.sets(st.sampled_from(CLUTTER)),
    packing=st.sampled_from(["", ".zip", ".tar.gz"]),
    rng=st.randoms(use_true_random=False),
)
def test_mess_changes_nothing(make, tmp_path_factory, encoding, newline, separator, clutter, packing, rng):
    splits = make.jpegs()
    files = make.tiny_official(splits)
    lines = files[ANNOTATIONS].decode().replace("\t", separator).splitlines()
    files[ANNOTATIONS] = newline.join(rng.sample(lines, len(lines))).encode(encoding)
    for folder in ("", "train/", "train/n01443537/images/", "val/", "val/images/"):
        files |= {f"tiny-imagenet-200/{folder}{name}": b"clutter" for name in sorted(clutter)}
    if packing:
        files = {f"tiny-imagenet-200{packing}": make.archive(files, packing), "._tiny-imagenet-200.zip": b"x"}
    dataset = make.load("tinyimagenet", make.write(tmp_path_factory.mktemp("mess"), files))
    assert make.held(dataset) == make.expected(splits)


@pytest.mark.parametrize("layout", ["python archive", "binary archive", "torchvision", "zip", "parquet"])
@seeded
@given(where=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_is_named_or_harmless(make, tmp_path_factory, layout, where, cut):
    splits = make.pixels()
    files = cifar_copies(make, splits)[layout]
    name = max(files, key=lambda name: len(files[name]))
    content, at = files[name], int(where * len(files[name]))
    cut = cut or layout in ("torchvision", "parquet")  # these have no checksum of their own
    files[name] = content[:at] + (b"" if cut else bytes([content[at] ^ 0x55]) + content[at + 1 :])
    folder = make.write(tmp_path_factory.mktemp("damage"), files)
    try:
        dataset = make.load("cifar100", folder)
    except OQCError as error:
        assert str(folder / name) in str(error)
        assert not list(folder.rglob("*.decoded"))
    else:
        assert not cut
        assert make.held(dataset) == make.expected(splits)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda text: text.replace(b"n01855672", b"n999", 1),
            r"val_annotations.txt, line 3.*n999",
        ),
        (lambda text: text.partition(b"\n")[2], r"val_annotations.txt .*val_0.JPEG"),
        (lambda text: text + b"val_0.JPEG n02124075", r"line 7: val_0.JPEG"),
        (lambda text: text.decode().encode("utf-16"), r"val_annotations.txt .*UTF-8"),
        (None, r"tiny-imagenet-200/val .*val_annotations.txt"),
    ],
)
def test_bad_annotations_are_named(make, tmp_path, edit, message):
    files = make.tiny_official(make.jpegs())
    text = files.pop(ANNOTATIONS)
    make.write(tmp_path, files | ({ANNOTATIONS: edit(text)} if edit else {}))
    with pytest.raises(OQCError, match=message):
        make.load("tinyimagenet", tmp_path, allow_partial=True)


def test_other_counts_are_refused_with_what_differs_unless_allowed(make, tmp_path):
    train, val = make.jpegs()
    make.write(tmp_path, make.tiny_official([[*train, ("n099", train[0][1])], val]))
    for _ in ("from the copy", "from the cache"):
        with pytest.raises(OQCError) as refusal:
            make.load("tinyimagenet", tmp_path)
        first, *differences, remedy = str(refusal.value).splitlines()
        assert f"{tmp_path}/tiny-imagenet-200" in first and "dataset.allow_partial=true" in remedy
        numbers = [re.findall(r"n?\d+", line) for line in differences]
        assert numbers == [["4", "3"], ["13", "12"], ["4", "n099", "1"], ["2", "n099", "0"]]
        assert make.load("tinyimagenet", tmp_path, allow_partial=True).partial


def test_a_complete_copy_wins_over_a_damaged_and_a_partial_one(make, tmp_path, caplog):
    splits = make.pixels()
    make.write(tmp_path, make.cifar_binary(make.pixels(counts=(5, 2))) | make.cifar_python(splits))
    (tmp_path / "cifar-100-a.zip").write_bytes(b"PK")
    assert make.held(make.load("cifar100", tmp_path)) == make.expected(splits)
    assert "cifar-100-a.zip" in caplog.text


def test_one_dataset_never_stands_in_for_another(make, tmp_path):
    make.write(tmp_path, tiny_copies(make, make.jpegs())["parquet"] | make.tiny_official(make.jpegs()))
    with pytest.raises(OQCError, match="downloaded"):
        make.load("cifar100", tmp_path, allow_partial=True)


def test_a_path_names_a_copy_of_any_name(make, tmp_path):
    splits = make.jpegs()
    make.write(tmp_path, {"archive.zip": make.archive(make.tiny_official(splits), ".zip")})
    dataset = make.load("tinyimagenet", tmp_path / "data", path=tmp_path / "archive.zip")
    assert make.held(dataset) == make.expected(splits)


def test_a_pickle_as_python_2_wrote_it():
    def string(content):
        return b"U" + bytes([len(content)]) + content

    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + string(b"b") + b"\x87R"
    dtype = b"cnumpy\ndtype\n" + string(b"u1") + b"K\x00K\x01\x87R"
    dtype += b"(K\x03" + string(b"|") + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    state = b"(K\x01K\x02K\x02\x86" + dtype + b"\x89" + string(b"\x01\x80\xfe\xff") + b"tb"
    content = b"\x80\x02}" + string(b"data") + array + state + b"s."
    assert pickle.loads(content, encoding="latin1")["data"].tolist() == [[1, 128], [254, 255]]
    assert read_pickle(content, "train")["data"].tolist() == [[1, 128], [254, 255]]


def test_a_pickle_cannot_run_code(make, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    make.write(tmp_path, make.cifar_python(make.pixels()) | {"cifar-100-python/test": pickle.dumps(MakesAFolder())})
    with pytest.raises(OQCError, match=r"cifar-100-python/test .*mkdir"):
        make.load("cifar100", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_hold_arrays_of_objects():
    with pytest.raises(OQCError, match="object"):
        read_pickle(pickle.dumps({"data": np.array([None])}), "train")
