import argparse
import re

import pytest

from oqc.cli import data

pytestmark = pytest.mark.usefixtures("miniature")


@pytest.fixture
def shown(capsys):
    def run(*arguments):
        parser = argparse.ArgumentParser()
        data.add_arguments(parser)
        assert data.run(parser.parse_intermixed_args(list(map(str, arguments)))) == 0
        return dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())

    return run


def numbers(text):
    return re.findall(r"\d+(?:,\d+)*", text)


def test_an_official_dataset(make, shown, tmp_path):
    train, test = make.pixels()
    make.write(tmp_path, make.cifar_binary([train[1:], test]))
    facts = shown("cifar100", "--data-dir", tmp_path, "dataset.allow_partial=true")
    assert facts["dataset"] == "cifar100 (partial)"
    assert facts["source"] == f"{tmp_path}/cifar-100-binary (CIFAR binary)"
    assert facts["classes"] == "3: apple, crab, train"
    assert (numbers(facts["train"]), numbers(facts["test"])) == (["11", "3", "4"], ["6", "2"])
    assert facts["fingerprint"] == make.load("cifar100", tmp_path, allow_partial=True).fingerprint


def test_a_folder(make, shown, tmp_path):
    make.write(tmp_path / "pets", make.class_folders(make.encoded(make.pixels())))
    facts = shown("folder", f"dataset.path={tmp_path}/pets", f"data_dir={tmp_path}/data")
    assert (facts["dataset"], facts["size"]) == ("pets", "64 px")
    assert facts["cache"].startswith(f"{tmp_path}/data/oqc-cache/")


def test_digits_need_no_arguments(shown):
    assert numbers(shown("digits")["train"]) == ["1,438", "139", "146"]
