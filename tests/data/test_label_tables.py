"""Labels from tables."""

import subprocess

import pytest

from oqc.config.compose import compose_dataset
from oqc.errors import OQCError

PETS = ("cat", "dog", "eel")


@pytest.fixture
def splits(make):
    return make.encoded(make.pixels(PETS, (4, 2), size=4))


@pytest.fixture
def read(own):
    return lambda files, name="set", **keys: own(files, name, image_size=4, **keys)


def flat(split, pattern):
    return {pattern.format(n=n): content for n, (_, content) in enumerate(split)}


def table(split, header, row, end="\n"):
    rows = (
        row.format(
            n=n, label=name, number=PETS.index(name), rest=11 - n, hot=", ".join(str(int(name == c)) for c in PETS)
        )
        for n, (name, _) in enumerate(split)
    )
    return end.join([*filter(None, [header]), *rows, ""]).encode()


def kaggle(splits, header="id,label", row="{n},{label}", end="\n"):
    """Train and test images have the same names."""
    files = flat(splits[0], "train/{n:03}.png") | flat(splits[1], "test/{n:03}.png")
    guesses = table(splits[1], "id,label", "{n:03},{label}")
    return files | {"train.csv": table(splits[0], header, row, end), "sample_submission.csv": guesses}


@pytest.mark.parametrize(
    ("header", "row", "end"),
    [
        ("id,label", "{n:03},{label}", "\n"),
        ("file,breed", "{n:03}.PNG,{label}", "\r"),
        ("\ufeffsep=;\r\nMy pets;\r\n;\r\nID;Label;;", "{n};{label};;", "\r\n;;;\r\n"),
        ("path\tlabel\tnote", "C:\\pets\\train\\{n:03}.png\t {label} \ta, b; c", "\n"),
        ('"label","image"', '"{label}","./train/{n:03}.png"', "\n"),
        (",id,label", "{rest},{n}.0,{label}", "\n"),
        (",label", "{n:03}.png,{label}", "\n"),
        ("", "{n:03}.png,{label}", "\n"),
        ("id,cat,dog,eel", "{n},{hot}", "\n"),
        ("id,cat,dog,eel", "{n},{hot}.000e+00", "\n"),
    ],
)
def test_a_table_gives_what_class_folders_give(make, splits, read, header, row, end):
    clean = read(make.class_folders(splits[:1], folders=[""]), "clean")
    assert make.everything(read(kaggle(splits, header, row, end))) == make.everything(clean)


def layouts(make, train, test):
    def per_split(name, header, row, folders):
        files = {}
        for folder, split in zip(folders, (train, test), strict=True):
            files |= flat(split, folder + "/{n}.png") | {name.format(folder): table(split, header, row)}
        return files

    together = flat(train, "images/a{n}.png") | flat(test, "images/b{n}.png")
    mixed = {f"{name}/train{n}.png": content for n, (name, content) in enumerate(train)}
    mixed |= {f"{name}/test{n}.png": content for n, (name, content) in enumerate(test)}
    return {
        "roboflow": per_split("{}/_classes.csv", "filename, cat, dog, eel", "{n}.png, {hot}", ("train", "valid")),
        "hub": per_split("{}/metadata.csv", "file_name,text,label", "{n}.png,pet {n},{label}", ("x/train", "x/test")),
        "a table each": per_split("{}.csv", "id,label", "{n},{label}", ("TrainData", "holdout")),
        "one folder": together
        | {"train.csv": table(train, "id,label", "a{n},{label}"), "val.csv": table(test, "id,label", "b{n},{label}")},
        "split column": together
        | {
            "a.csv": table(train, "id,pet,set", "a{n},{label},train").replace(b"train", b"TRAIN.", 1)
            + table(test, "", "b{n},{label},test")
        },
        "is_valid": together
        | {"a.csv": table(train, "id,pet,is_valid", "a{n},{label},False") + table(test, "", "b{n},{label},TRUE")},
        "is_training": together
        | {"a.csv": table(train, "id,pet,is_training", "a{n},{label},1") + table(test, "", "b{n},{label},0")},
        "paths": flat(train, "train/{n}.png")
        | flat(test, "test/{n}.png")
        | {"a.csv": table(train, "f,label", "train/{n}.png,{label}") + table(test, "", "test/{n}.png,{label}")},
        "class folders and a flat test folder": make.class_folders([train], folders=["Train/"])
        | flat(test, "Test/{n}.png")
        | {"Test.csv": table(test, "Width,ClassId,Path", "4,{label},Test/{n}.png")},
        "class folders and a list for each split": mixed
        | {
            f"{split}.csv": table(images, ",File,Label", f"{{n}},{{label}}/{split}{{n}}.png,{{number}}")
            for split, images in (("train", train), ("test", test))
        },
        "class folders and a split column": mixed
        | {"a.csv": table(train, "file,split", "train{n}.png,train") + table(test, "", "test{n}.png,val")},
        "class folders and a table that agrees": make.class_folders([train, test])
        | {"a.csv": table(train, "file,kind", "train/{label}/{n}.png,{number}"), "log.csv": b"\xff\xfe1,2"},
    }


ANSWERS = {
    "a table each": ["labels=[TrainData.csv,holdout.csv]"],
    "is_valid": ["label_column=pet", "split_column=is_valid"],
    "is_training": ["label_column=pet", "split_column=is_training"],
    "class folders and a flat test folder": ["train=Train/CLASS & labels=Test.csv", "label_column=ClassId"],
    "class folders and a list for each split": ["labels=[test.csv,train.csv] & label_column=CLASS"],
    "class folders and a split column": ["labels=a.csv & label_column=CLASS"],
    "class folders and a table that agrees": ["train=train/CLASS & test=test"],
}


def test_labelled_test_images_are_the_test_split(make, splits, answered):
    for n, (name, files) in enumerate(layouts(make, *splits).items()):
        assert make.held(answered(files, *ANSWERS.get(name, []), name=str(n))) == make.expected(splits), name


def test_a_test_table_without_labels_is_left_out(splits, read, caplog):
    for n, content in enumerate([table(splits[1], "id", "{n}"), table(splits[1], "id,label", "{n},-1")]):
        dataset = read(kaggle(splits) | {"test.csv": content}, str(n))
        assert (len(dataset.train), len(dataset.test)) == (9, 3)
    assert "test/ (6)" in caplog.text


@pytest.mark.parametrize("name", ["test_preds.csv", "Sample_Sub.csv", "solution.csv"])
def test_the_user_decides_whether_a_second_table_has_true_labels(make, splits, read, answered, name):
    files = kaggle(splits) | {name: table(splits[1], "id,label", "test/{n:03},{label}")}
    assert make.everything(answered(files, "labels=train.csv")) == make.everything(read(kaggle(splits)))
    assert make.held(answered(files, f"labels=[train.csv,{name}]")) == make.expected(splits)


def test_a_test_table_with_another_label_column_is_not_believed(make, splits, read, answered):
    files = kaggle(splits) | {"test.csv": table(splits[1], "id,prediction", "{n},{label}")}
    assert make.everything(answered(files, "labels=train.csv")) == make.everything(read(kaggle(splits)))


def test_one_label_for_all_test_rows_is_none(make, splits, read):
    files = flat(splits[0], "train/{n}.png") | flat(splits[1], "test/{n}.png")
    rows = table(splits[0], "id,label", "train/{n},{label}") + table(splits[1], "", "test/{n},-1")
    assert make.everything(read(files | {"all.csv": rows})) == make.everything(read(kaggle(splits), "clean"))


def test_a_column_of_other_split_names_is_asked_about(make, splits, answered):
    rows = table(splits[0], "id,label,Usage", "a{n},{label},Training") + table(splits[1], "", "b{n},{label},PublicTest")
    files = flat(splits[0], "a{n}.png") | flat(splits[1], "b{n}.png") | {"a.csv": rows}
    assert make.held(answered(files, "split_column=Usage", "test=publictest")) == make.expected(splits)
    assert len(answered(files, "group_column=none").train) == 15


def test_a_list_of_absent_test_images_does_not_divide_class_folders(make, splits, read, answered):
    files = make.class_folders(splits[:1], folders=["train/"])
    lists = {"train.csv": table(splits[0], "id,label", "{n},{label}"), "test.csv": table(splits[1], "id", "{n}")}
    assert make.everything(answered(files | lists, "train=train/CLASS")) == make.everything(read(files, "clean"))


def test_a_class_with_a_column_may_be_called_target(splits, read):
    assert read(kaggle(splits, "id,arrow,bow,target", "{n},{hot}")).classes == ["arrow", "bow", "target"]


def test_labels_stay_text(splits, read):
    files = kaggle(splits)
    labels = files["train.csv"].replace(b"cat", b"NA").replace(b"dog", b"007").replace(b"eel", '"é,\xa0ü"'.encode())
    assert read(files | {"train.csv": labels}).classes == ["007", "NA", "é, ü"]


def test_whole_numbers_keep_their_spelling_and_sort_by_value(splits, read):
    files = kaggle(splits)
    labels = files["train.csv"].replace(b"cat", b"2.0").replace(b"dog", b"10.0").replace(b"eel", b"1.0")
    assert read(files | {"train.csv": labels.replace(b"11,1.0", b"11,1")}).classes == ["1.0", "2.0", "10.0"]
    labels = files["train.csv"].replace(b"cat", b"None").replace(b"dog", b"1.0")
    assert read(files | {"train.csv": labels}).classes == ["1.0", "None", "eel"]


@pytest.mark.parametrize(
    ("header", "row", "answers"),
    [
        ("id,pet,owner", "{n},{label},{number}", ["label_column=pet"]),
        ("id,diagnosis,label_source", "{n},{label},{number}", ["label_column=diagnosis"]),
        ("a,b,label", "{rest},{n},{label}", ["image_column=b"]),
        ("row,id,class_id,name,width", "{rest},{n},{number},{label},4", ["image_column=id", "label_column=name"]),
        ("id,cat,dog,eel,note", "{n},{hot},photo {n}", ["label_column=[cat,dog,eel]"]),
    ],
)
def test_an_ambiguous_column_is_asked_about(make, splits, read, answered, header, row, answers):
    assert make.everything(answered(kaggle(splits, header, row), *answers)) == make.everything(read(kaggle(splits)))


@pytest.mark.parametrize(
    "name",
    ["Dx (final)", "doctor's call", 'a "b"', "$HOME `x` !", "${seed}", "a,b=[c]", "007", "null", "é#", "a\\", "\\${x}"],
)
def test_an_answer_can_be_pasted_into_a_shell(splits, read, name):
    header = 'id,"{}",other'.format(name.replace('"', '""'))
    with pytest.raises(OQCError) as question:
        read(kaggle(splits, header, "{n},{label},{number}"))
    line = str(question.value).splitlines()[1]
    pasted = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True, check=True).stdout
    settings, _ = compose_dataset("folder", ["dataset.path=x", *pasted.splitlines()])
    assert read({}, label_column=settings.label_column).classes == list(PETS)


@pytest.mark.parametrize("name", ["meta.csv", "disease_prediction.csv"])
def test_the_user_decides_between_a_table_and_the_folders(splits, answered, name):
    files = {f"site_{n % 2}/{n}.png": content for n, (_, content) in enumerate(splits[0])}
    files[name] = table(splits[0], "id,dx", "{n},{label}")
    assert answered(files, f"labels={name}", "group_column=none").classes == list(PETS)
    assert answered(files, "train=CLASS", "group_column=none").classes == ["site_0", "site_1"]


@pytest.mark.parametrize("labels", ["labels.xlsx", "labels.txt", "labels.json", "labels.csv"])
def test_folders_are_not_taken_for_classes_beside_labels_that_cannot_be_read(splits, read, answered, labels):
    files = {f"part_{n % 2}/{n}.png": content for n, (_, content) in enumerate(splits[0])}
    files[labels] = table(splits[0], "", "x{n} {label}" if labels.endswith("csv") else '"{n}.png": {label}')
    with pytest.raises(OQCError, match=labels):
        read(files)
    assert answered(files, "train=CLASS").classes == ["part_0", "part_1"]


@pytest.mark.parametrize("beside", [{"README.txt": b"2 classes"}, {"names.csv": b"class_0,cat\nclass_1,dog"}])
def test_other_files_beside_class_folders_are_skipped(splits, read, beside):
    files = {f"class_{n % 2}/{n}.png": content for n, (_, content) in enumerate(splits[0])}
    assert read(files | beside).classes == ["class_0", "class_1"]


def test_a_column_of_folds_can_give_the_test_split(make, splits, read):
    rows = table(splits[0], "id,label,k", "a{n},{label},1") + table(splits[1], "", "b{n},{label},0")
    files = flat(splits[0], "a{n}.png") | flat(splits[1], "b{n}.png") | {"a.csv": rows}
    with pytest.raises(OQCError, match=r"dataset\.test="):
        read(files, split_column="k")
    assert make.held(read({}, split_column="k", test="0")) == make.expected(splits)


def test_a_table_outside_the_folder_is_watched_too(splits, read, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_bytes(table(splits[0], "id,label", "{n},{label}"))
    assert read(flat(splits[0], "{n}.png"), labels=str(labels)).classes == list(PETS)
    labels.write_bytes(labels.read_bytes().replace(b"eel", b"frog"))
    assert read({}, labels=str(labels)).classes == ["cat", "dog", "frog"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace(b"label\n", b"label\n77,cat\n"), r"line 2 .*77.*allow_partial"),
        (lambda text: text + b"3,dog\n", r"003\.png .*line 5.*line 14"),
        (lambda text: text.replace(b"5,dog", b"5,Dog."), r"005\.png .*Dog"),
        (lambda text: text.replace(b"5,dog", b"5,dog cat"), "(?s)line 7: .*label_column=label"),
        (lambda text: text.replace(b"5,dog", b"5,#N/A"), "(?s)line 7: .*label_column=label"),
        (lambda text: text.replace(b"cat", b"0").replace(b"dog", b"1").replace(b"eel", b"NA"), "line 10: NA"),
        (lambda text: text.replace(b"dog", b"0.37"), "(?s)line 6: .*label_column=label"),
        (lambda text: text.replace(b"5,dog", b"5,dog,small"), "line 7 .*cells"),
        (lambda text: text.replace(b"5,dog", b'5,"dog'), "quote"),
        (lambda text: b"id,label,weight\n,,kg\n0,a,1\n1,a,2\n2,b,1\n3,b,2", "line 3 .*cells"),
        (lambda text: text.replace(b"eel", "é".encode("cp1252")), r"train\.csv .*UTF-8"),
        (lambda text: text.decode().encode("utf-16"), r"train\.csv .*UTF-8"),
        (lambda text: b"id,cat,dog\n0,1,0\n1,1,1\n2,0,1\n3,0,1\n4,0,1", "line 3.*cat and dog"),
        (lambda text: b"id,cat,dog\n0,1,0\n1,1,0\n2,0,?\n3,0,1\n4,0,1\n5,0,1", r"dog .*\?"),
        (lambda text: b"id,cat,dog\n0,1,0\n1,0,0\n2,0,1\n3,0,1\n4,1,0", "line 3"),
        (lambda text: text.replace(b",dog", b',"dog'), "quote"),
        (lambda text: text.replace(b"\n", b"\nx"), r"train\.csv"),
    ],
)
def test_faults_of_a_table_are_named(splits, read, edit, message):
    files = kaggle(splits)
    with pytest.raises(OQCError, match=message):
        read(files | {"train.csv": edit(files["train.csv"])})


def test_rows_without_a_label_or_an_image_are_reported(splits, read, caplog):
    files = kaggle(splits)
    dataset = read(files | {"train.csv": files["train.csv"].replace(b"5,dog", b"5,") + b"77,cat"}, allow_partial=True)
    assert len(dataset.train) + len(dataset.test) == 11
    assert "train/005.png" in caplog.text and "77" in caplog.text
