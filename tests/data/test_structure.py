"""Folders that are not one class each."""

import json
import logging
import re
import shlex
import shutil

import pytest

from oqc.config.compose import compose_dataset
from oqc.errors import OQCError
from oqc.tasks.images.data.load import load
from oqc.tasks.images.data.trees import signature

PETS = ("cat", "dog")


@pytest.fixture
def parts(make):
    """Three sets of other images, of the same classes."""
    return make.encoded(make.pixels(PETS, (5, 3, 2), size=4))


@pytest.fixture
def placed(make, parts):
    """Each part under its pattern, in which {} is the class."""

    def files(*patterns):
        return {
            f"{pattern.format(name)}/{n}.png": content
            for pattern, part in zip(patterns, parts, strict=False)
            for n, (name, content) in enumerate(part)
        }

    return files


@pytest.fixture
def splits_of(make, parts, tmp_path):
    """Which parts train and test hold. A test split that was set aside counts as train."""

    def read(files, *overrides):
        path = make.write(tmp_path / "set", files)
        settings, _ = compose_dataset("folder", [f"dataset.path={path}", "dataset.image_size=4", *overrides])
        train, test = make.held(load(settings, tmp_path / "data"))
        numbers = {image: n for n, part in enumerate(make.expected(parts)) for image in part}
        in_train, in_test = ({numbers[image] for image in split} for split in (train, test))
        assert len(train + test) == sum(len(parts[n]) for n in in_train | in_test)
        return (in_train | in_test, set()) if in_train & in_test else (in_train, in_test)

    return read


@pytest.mark.parametrize(
    "patterns",
    [
        ("trainset/{}", "testset/{}"),
        ("TrainData/{}", "TestData/{}", "ValData/{}"),
        ("train_set/{}", "dev_set/{}"),
        ("x/train_images/{}", "x/holdout/{}", "figures"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "seg_pred/seg_pred"),
        ("train/images/{}", "val/images/{}", "test/images"),
        ("train/{}/images", "test/{}/images"),
        ("train/{}", "test/{}", "train_augmented/{}"),
        ("{}", "test/{}"),
    ],
)
def test_splits_under_any_name_are_read_as_splits(placed, splits_of, patterns):
    assert splits_of(placed(*patterns)) == ({0}, {1})


@pytest.mark.parametrize(
    ("patterns", "advice", "train", "test"),
    [
        (("fold_0/{}", "fold_1/{}", "fold_2/{}"), [0], {0, 1, 2}, set()),
        (("fold_0/fold_0/{}", "fold_1/fold_1/{}", "fold_2/fold_2/{}"), [0, 1], {0, 1}, {2}),
        (("x/lernen/{}", "x/prüfen/{}"), [0, 1], {0}, {1}),
        (("{}/images", "{}/masks"), [2], {0}, set()),
        (("{}", "{}/masks"), [0], {0}, set()),
        (("train/{}", "test/{}/images", "test/{}/masks"), [0], {0}, {1}),
        (("{}/indoor", "{}/outdoor"), [3], {0, 1}, set()),
        (("train/{}/images", "test/{}/images", "train/{}/masks"), [2], {0}, {1}),
        (("train/site 1/{}", "train/site 2/{}", "test/{}"), [0], {0, 1}, {2}),
        (("{}/train", "{}/test"), [2], {0}, {1}),
        (("{}", "set/{}"), [0], {0}, set()),
        (("{}", "set/{}"), [1], {1}, set()),
        (("train/{}", "unseen/{}"), [0], {0}, {1}),
        (("train/{}", "augmented/{}"), [1], {0}, set()),
        (("train/{}", "test_a/{}", "test_b/{}"), [0], {0}, {1}),
        (("train_a/{}", "test/{}", "train_b/{}"), [0], {0}, {1}),
    ],
)
def test_what_is_ambiguous_is_refused_with_keys_that_settle_it(placed, splits_of, patterns, advice, train, test):
    with pytest.raises(OQCError) as refusal:
        splits_of(placed(*patterns))
    offered = re.findall(r""""dataset\.[^"]+"|'dataset\.[^']+'|dataset\.\w+=[\w/]+""", str(refusal.value))
    assert splits_of({}, *shlex.split(" ".join(offered[n] for n in advice))) == (train, test)


def test_masks_in_one_class_only_are_noticed(placed, parts, splits_of):
    with pytest.raises(OQCError, match="CLASS/images"):
        splits_of(placed("{}/images") | {"cat/masks/0.png": parts[1][0][1]})


@pytest.mark.parametrize("patterns", [("{}", "{}_masks"), ("{0}/{0}", "{0}/{0} GT"), ("{}", "cat/masks")])
def test_a_folder_of_masks_is_not_trained_on_unasked(placed, own, patterns):
    with pytest.raises(OQCError, match=r"cat.(masks|cat GT).*dataset\.train=CLASS"):
        own(placed(*patterns))
    dataset = own({}, train="CLASS")
    assert len(dataset.train) + len(dataset.test) == 16


def test_masks_may_be_what_the_classes_are_about(placed, own):
    assert own(placed("mask", "no_mask", "with mask/masks")).classes == ["mask", "no_mask", "with mask"]


def test_folds_must_spell_a_class_alike(placed, own):
    files = {name.replace("1/cat", "1/Cat"): content for name, content in placed("fold_0/{}", "fold_1/{}").items()}
    with pytest.raises(OQCError, match=r"fold_1 .*Cat"):
        own(files, train="fold_*")


@pytest.mark.parametrize("suffix", ["mask", "Segmentation"])
def test_a_mask_beside_its_image_is_left_out(placed, parts, splits_of, caplog, suffix):
    masks = {f"{name}/{n}_{suffix}.bmp": parts[1][0][1] for n, (name, _) in enumerate(parts[0])}
    assert splits_of(placed("{}") | masks) == ({0}, set())
    assert f"cat/0_{suffix}.bmp" in caplog.text


@pytest.mark.parametrize(
    ("folders", "key"),
    [(("p1/cat", "p2/dog", "p3/cat", "p4/dog"), r"train=\*"), (("cat", "dog", "cat/dog"), "CLASS")],
)
def test_a_class_folder_in_another_is_refused(own, parts, folders, key):
    with pytest.raises(OQCError, match=key):
        own({f"{folder}/{n}.png": parts[0][2 * place + n][1] for place, folder in enumerate(folders) for n in (0, 1)})


@pytest.mark.parametrize("folders", [("bus", "train"), ("invalid", "valid")])
def test_a_class_may_be_named_like_a_split(placed, own, folders):
    assert own(placed(*folders)).classes == list(folders)


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "test"),
        ("TrainData", "dev"),
        ("fold_0", "fold_1"),
        ("split1", "split2"),
        ("images", "masks"),
        ("cat", "dog", "test"),
    ],
)
def test_flat_splits_are_no_classes_unless_one_says_so(placed, own, folders):
    with pytest.raises(OQCError, match=r"dataset\.labels"):
        own(placed(*folders))
    assert own({}, train="CLASS").classes == sorted(folders)


@pytest.mark.parametrize("patterns", [("{}",), ("train/{}", "test/{}")])
def test_a_folder_nested_in_itself_is_read_once(make, placed, own, patterns, caplog):
    files = placed(*patterns)
    assert make.everything(own(files | {f"set/{k}": v for k, v in files.items()})) == make.everything(
        own(files, "clean")
    )
    assert f"set/ ({len(files)})" in caplog.text


def test_subfolders_that_differ_from_class_to_class_belong_to_their_class(parts, splits_of):
    files = {f"{name}/{name} {n % 3}/{n}.png": content for n, (name, content) in enumerate(parts[0])}
    assert splits_of(files) == ({0}, set())


def test_keys_may_be_typed_as_a_shell_completes_them(placed, splits_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert splits_of(placed("a/{}", "b/{}"), "dataset.train=set/a/", f"dataset.test={tmp_path}/set/b") == ({0}, {1})
    assert splits_of({}, "dataset.train=b", "dataset.test=a") == ({1}, {0})
    with pytest.raises(OQCError, match=r"dataset\.test=c "):
        splits_of({}, "dataset.test=c")


@pytest.mark.parametrize("packing", ["", ".zip", ".tar"])
@pytest.mark.parametrize("root", ["", "train/"])
@pytest.mark.parametrize("content", [["1.cr2"], [".DS_Store"]])
def test_a_class_with_nothing_readable_is_an_error(make, placed, tmp_path, packing, root, content):
    path = make.write(tmp_path / "set", placed(root + "{}") | {f"{root}eel/{name}": b"?" for name in content})
    if packing:
        path = shutil.make_archive(path, packing[1:], path)
    with pytest.raises(OQCError, match=f"{root}eel "):
        make.load("folder", tmp_path / "data", path=path)
    assert make.load("folder", tmp_path / "data", path=path, allow_partial=True).classes == list(PETS)


@pytest.mark.parametrize(("patterns", "folder"), [(["train/{}"], "test"), (["train/{}", "test/{}"], "test/eel")])
def test_a_test_folder_with_nothing_readable_is_an_error(placed, own, patterns, folder):
    with pytest.raises(OQCError, match=f"{folder} has no"):
        own(placed(*patterns) | {"test/eel/1.cr2": b"?"})


@pytest.mark.parametrize("name", ["eel", "cat/more", "cat/1.jpg"])
def test_a_broken_link_is_an_error_even_once_cached(placed, own, tmp_path, name):
    own(placed("{}"))
    (tmp_path / "set" / name).symlink_to("unmounted")
    with pytest.raises(OQCError, match=f"{name} .*link.*unmounted"):
        own({})


def test_every_load_says_what_was_understood(placed, own, caplog):
    caplog.set_level(logging.INFO)
    own(placed("trainset/{}", "devset/{}", "testset") | {"notes.txt": b""})
    first = caplog.messages[1:]
    caplog.clear()
    own({})
    assert caplog.messages == first
    for fact in ("cat, dog", "10 images", "6 images", "is devset", "testset/ (4)", "notes.txt"):
        assert fact in caplog.text


def test_a_cache_of_the_first_release_serves_only_without_its_images(make, placed, own, tmp_path):
    released = make.everything(own(placed("fold_0/{}", "fold_1/{}"), train="CLASS"))  # as that release read them
    (path,) = tmp_path.rglob("*.decoded")
    header, _, pixels = path.read_bytes().partition(b"\n")
    fields = ("layout", "classes", "image_size", "mean", "std", "fingerprint", "source", "train_labels", "test_labels")
    old = {field: json.loads(header)[field] for field in fields}
    old["stamps"] = {old["source"]: signature(tmp_path / "set")}
    path.with_name(re.sub(r"test0\.2.*", "test0.2.v1.decoded", path.name)).write_bytes(
        json.dumps(old).encode() + b"\n" + pixels
    )
    with pytest.raises(OQCError, match="fold_0"):
        own({})
    shutil.rmtree(tmp_path / "set")
    assert make.everything(own({})) == released
