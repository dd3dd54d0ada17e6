"""Folders that are not one class each."""

import json
import logging
import re
import shutil

import pytest

from oqc.errors import OQCError
from oqc.tasks.files.trees import signature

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
def splits_of(make, parts, answered):
    """Which parts train and test hold. A test split that was set aside counts as train."""

    def read(files, *answers, keys=()):
        train, test = make.held(answered(files, *answers, name="set", keys=keys))
        numbers = {image: n for n, part in enumerate(make.expected(parts)) for image in part}
        in_train, in_test = ({numbers[image] for image in split} for split in (train, test))
        assert len(train + test) == sum(len(parts[n]) for n in in_train | in_test)
        return (in_train | in_test, set()) if in_train & in_test else (in_train, in_test)

    return read


@pytest.mark.parametrize(
    "patterns",
    [
        ("train/{}", "test/{}", "val/{}"),
        ("x/Training/{}", "x/holdout/{}"),
        ("train/images/{}", "val/images/{}", "test/images"),
        ("train/{}/images", "test/{}/images"),
    ],
)
def test_splits_with_conventional_names_need_no_keys(placed, splits_of, patterns):
    assert splits_of(placed(*patterns)) == ({0}, {1})


@pytest.mark.parametrize(
    ("patterns", "answers", "train", "test"),
    [
        (("trainset/{}", "testset/{}"), ["train=trainset & test=testset"], {0}, {1}),
        (("TrainData/{}", "TestData/{}", "ValData/{}"), ["train=TrainData & test=TestData"], {0}, {1}),
        (("x/train_images/{}", "x/holdout/{}", "figures"), ["train=x/train_images"], {0}, {1}),
        (("s_train/s_train/{}", "s_test/s_test/{}", "s_pred/s_pred"), ["train=s_train & test=s_test"], {0}, {1}),
        (("train/{}", "test/{}", "train_augmented/{}"), ["train=train"], {0}, {1}),
        (("{}", "test/{}"), ["test=test"], {0}, {1}),
        (("fold_0/{}", "fold_1/{}", "fold_2/{}"), ["train=*", "group_column=none"], {0, 1, 2}, set()),
        (("f0/f0/{}", "f1/f1/{}", "f2/f2/{}"), ["train=* & test=f2"], {0, 1}, {2}),
        (("x/lernen/{}", "x/prüfen/{}"), ['train=x/* & test="x/prüfen"'], {0}, {1}),
        (("{}/images", "{}/masks"), ["train=CLASS/images"], {0}, set()),
        (("{}", "{}/masks"), ["exclude=masks"], {0}, set()),
        (("{}/images", "cat/masks"), ["exclude=masks"], {0}, set()),
        (("{}", "{}_masks"), ["exclude=[cat_masks,dog_masks]"], {0}, set()),
        (("{0}/{0}", "{0}/{0} GT"), ['exclude=["cat GT","dog GT"]'], {0}, set()),
        (("train/{}", "test/{}/images", "test/{}/masks"), ["test=test/CLASS/images"], {0}, {1}),
        (("{}/indoor", "{}/outdoor"), ["train=CLASS", "group_column=none"], {0, 1}, set()),
        (("train/{}/images", "test/{}/images", "train/{}/masks"), ["train=train/CLASS/images"], {0}, {1}),
        (("train/site 1/{}", "train/site 2/{}", "test/{}"), ["train=train/*"], {0, 1}, {2}),
        (("{}/train", "{}/test"), ["train=CLASS/train"], {0}, {1}),
        (("{}", "copy/{}"), ["exclude=copy"], {0}, set()),
        (("train/{}", "unseen/{}"), ["train=train & test=unseen"], {0}, {1}),
        (("train/{}", "augmented/{}"), ["train=train"], {0}, set()),
        (("train/{}", "test_a/{}", "test_b/{}"), ["train=train & test=test_a"], {0}, {1}),
        (("train/{}", "test_a/{}"), ["train=train", "test=test_a"], {0}, {1}),
        (("train/{}", "test_a/{}"), ["train=train", "test=none"], {0}, set()),
        (("train_a/{}", "test/{}", "train_b/{}"), ["train=train_a & test=test"], {0}, {1}),
    ],
)
def test_other_folders_get_a_question_whose_answer_settles_it(placed, splits_of, patterns, answers, train, test):
    assert splits_of(placed(*patterns), *answers) == (train, test)


def test_masks_may_be_what_the_classes_are_about(placed, own):
    assert own(placed("mask", "no_mask", "with mask/masks")).classes == ["mask", "no_mask", "with mask"]


def test_folds_must_spell_a_class_alike(placed, own):
    files = {name.replace("1/cat", "1/Cat"): content for name, content in placed("fold_0/{}", "fold_1/{}").items()}
    with pytest.raises(OQCError, match=r"fold_1/Cat"):
        own(files, train="fold_*")


@pytest.mark.parametrize(("suffix", "pattern"), [("mask", "*_mask.*"), ("gt_1", "*_gt*")])
@pytest.mark.parametrize("keys", [[], ["dataset.train=CLASS"]])
def test_the_user_decides_whether_a_file_is_a_mask(placed, parts, splits_of, caplog, suffix, pattern, keys):
    files = placed("{}") | {
        f"{name}/{5 * (n // 3) + n % 3}_{suffix}.bmp": each for n, (name, each) in enumerate(parts[1])
    }
    assert splits_of(files, "exclude=none", keys=keys) == ({0, 1}, set())
    assert splits_of(files, f"exclude={pattern}", keys=keys) == ({0}, set())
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
def test_flat_splits_are_no_classes_unless_one_says_so(placed, answered, folders):
    assert answered(placed(*folders), "train=CLASS").classes == sorted(folders)


@pytest.mark.parametrize(("patterns", "answer"), [(["{}"], "exclude=set"), (["train/{}", "test/{}"], "train=train")])
def test_a_folder_that_was_unpacked_into_itself_can_be_read_once(make, placed, answered, patterns, answer, caplog):
    files = placed(*patterns)
    twice = answered(files | {f"set/{name}": content for name, content in files.items()}, answer)
    assert make.everything(twice) == make.everything(answered(files, name="clean"))
    assert f"set/ ({len(files)})" in caplog.text


def test_subfolders_that_differ_from_class_to_class_belong_to_their_class(parts, splits_of):
    files = {f"{name}/{name} {n % 3}/{n}.png": content for n, (name, content) in enumerate(parts[0])}
    assert splits_of(files, "group_column=none") == ({0}, set())


def test_keys_may_be_typed_as_a_shell_completes_them(placed, splits_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    completed = ["dataset.train=set/a/", f"dataset.test={tmp_path}/set/b"]
    assert splits_of(placed("a/{}", "b/{}"), keys=completed) == ({0}, {1})
    assert splits_of({}, keys=["dataset.train=b", "dataset.test=a"]) == ({1}, {0})
    with pytest.raises(OQCError, match=r"dataset\.test=c "):
        splits_of({}, keys=["dataset.test=c"])


def test_a_class_without_the_named_subfolder_is_an_error(placed, own):
    with pytest.raises(OQCError, match="eel has no"):
        own(placed("{}/images", "eel/other"), train="CLASS/images")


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
    own(placed("train/{}", "dev/{}", "test") | {"notes.txt": b""})
    first = caplog.messages[1:]
    caplog.clear()
    own({})
    assert caplog.messages == first
    for fact in ("cat, dog", "10 images", "6 images", "is dev", "test/ (4)", "notes.txt"):
        assert fact in caplog.text


@pytest.mark.parametrize("rules", ["", "2"])
def test_a_cache_of_an_earlier_release_serves_only_without_its_images(make, placed, own, tmp_path, rules):
    released = make.everything(own(placed("fold_0/{}", "fold_1/{}"), train="CLASS", group_column="none"))
    (path,) = tmp_path.rglob("*.decoded")
    header, _, pixels = path.read_bytes().partition(b"\n")
    fields = ("layout", "classes", "image_size", "mean", "std", "fingerprint", "source", "train_labels", "test_labels")
    old = {field: json.loads(header)[field] for field in fields}
    old["stamps"] = {old["source"]: rules + signature(tmp_path / "set")}
    path.with_name(re.sub(r"test0\.2.*", "test0.2.v1.decoded", path.name)).write_bytes(
        json.dumps(old).encode() + b"\n" + pixels
    )
    with pytest.raises(OQCError, match="fold_0"):
        own({})
    shutil.rmtree(tmp_path / "set")
    assert make.everything(own({})) == released
