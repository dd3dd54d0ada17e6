"""The images of one patient stay on one side of every split that oqc makes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.records.identity import identity
from oqc.tasks import task_for
from oqc.tasks.images.data.subsets import select, set_aside_groups


@pytest.fixture
def scans(make):
    """20 patients with 3 images each. The first pixel of an image is the number of its patient."""

    def files(path, table=None):
        rng, found, rows = np.random.default_rng(0), {}, ["file,patient,label"]
        for n in range(60):
            pixels, facts = rng.integers(0, 256, (4, 4, 3), np.uint8), {"patient": f"P{n // 3}", "n": n}
            pixels[0, 0], facts["label"] = n // 3, ("ill", "well")[n // 3 % 2]
            found[path.format(**facts, split="train" if n < 48 else "test")] = make.encode(pixels)
            rows.append("{n}.png,{patient},{label}".format(**facts))
        return found | ({table: "\n".join(rows).encode()} if table else {})

    return files


def patients(split):
    return set(split.images[:, 0, 0, 0].tolist())


def with_validation_split(dataset):
    return select(dataset, train_subset=None, test_subset=None, holdout=0.25)


@pytest.mark.parametrize(
    ("path", "table", "answers"),
    [
        ("images/{n}.png", "metadata.csv", ["group_column=patient"]),
        ("{label}/{n}.png", "metadata.csv", ["train=CLASS", "group_column=patient"]),
        ("{label}/{patient}/{n}.png", None, ["group_column=FOLDER"]),
        ("x/{label}/images/{patient}/visit{n}/0.png", None, ["train=x/CLASS", "group_column=FOLDER"]),
        ("{patient}/{label}/{n}.png", None, ["train=*", "group_column=FOLDER"]),
    ],
)
def test_no_patient_is_in_two_splits(scans, answered, path, table, answers):
    dataset = answered(scans(path, table), *answers)
    train, validation, test = map(patients, (*with_validation_split(dataset), dataset.test))
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (12, 4, 4, 20)
    assert dataset.test.labels.bincount().tolist() == [6, 6]


def test_without_groups_the_split_is_that_of_plain_class_folders(make, scans, answered):
    dataset = answered(scans("{n}.png", "labels.csv"), "group_column=none")
    assert make.everything(dataset) == make.everything(answered(scans("{label}/{n}.png"), name="plain"))


def test_a_given_test_split_needs_an_answer_only_for_a_validation_split(scans, own, tmp_path):
    dataset = own(scans("{split}/{n}.png", "labels.csv"), image_size=4)
    with pytest.raises(OQCError, match=r"dataset\.group_column=patient"):
        with_validation_split(dataset)
    sweep = compose_settings(["dataset=folder", f"dataset.path={tmp_path / 'set'}", "holdout=0.1"])
    with pytest.raises(OQCError, match=r"dataset\.group_column=patient"):
        task_for(sweep).announce()
    train, validation = map(patients, with_validation_split(own({}, image_size=4, group_column="patient")))
    assert (len(train), len(validation), len(train | validation)) == (12, 4, 16)


def test_patients_who_share_a_picture_stay_together(scans, own):
    files = scans("{label}/{patient}/{n}.png")
    files |= {f"ill/P{n + 2}/copy.png": files[f"ill/P{n}/{3 * n}.png"] for n in range(0, 20, 4)}
    dataset = own(files, image_size=4, group_column="FOLDER")
    assert not patients(dataset.train) & patients(dataset.test)


@pytest.mark.parametrize(
    ("edit", "column", "message"),
    [
        (lambda text: text.replace(b"P3,", b",", 1), "patient", r"9\.png"),
        (lambda text: text, "patent", "patient"),
        (lambda text: text.replace(b"P3,well", b"P3,rare"), "patient", "rare"),
    ],
)
def test_faults_are_named(scans, own, edit, column, message):
    files = scans("{n}.png", "labels.csv")
    with pytest.raises(OQCError, match=message):
        own(files | {"labels.csv": edit(files["labels.csv"])}, group_column=column)


@settings(derandomize=True, deadline=None, database=None)
@given(images=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1), share=st.floats(0.05, 0.95))
def test_groups_with_several_classes_are_not_divided_and_every_class_trains(images, share):
    labels, groups = np.array(images).T
    aside = set_aside_groups(labels, share, groups)
    assert not set(groups[aside]) & set(groups[~aside])
    assert set(labels[~aside]) == set(labels)


def test_keys_that_are_not_set_leave_the_name_of_a_run_alone():
    keys = identity(compose_settings(["dataset=folder", "dataset.path=x"])).keys()
    assert not keys & {"dataset.group_column", "dataset.exclude"}


@pytest.mark.parametrize(("first_tested", "divided"), [(48, []), (47, ["P15"])])
def test_a_patient_on_both_sides_of_the_users_own_split_is_named(scans, own, caplog, first_tested, divided):
    files = scans("{n}.png", "labels.csv")
    header, *rows = files["labels.csv"].decode().splitlines()
    rows = [f"{row},{'train' if n < first_tested else 'test'}" for n, row in enumerate(rows)]
    own(files | {"labels.csv": "\n".join([f"{header},split", *rows]).encode()}, group_column="patient", image_size=4)
    assert [record.args[-1] for record in caplog.records if record.levelname == "WARNING"] == divided
