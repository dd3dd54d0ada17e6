"""What an earlier version stored still opens. A failure here calls for a change of the code, never of the files."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

import oqc
from oqc.config.compose import stored_settings
from oqc.errors import OQCError
from oqc.records.identity import run_name
from oqc.records.result import FORMAT_VERSION
from oqc.tasks.images.data.subsets import select
from oqc.training.run import train
from tests.resilience.harness import only_run, state

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def finished():
    return only_run(STORED / "finished")


def test_the_stored_files_are_the_released_ones():
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(STORED).as_posix() for path in STORED.glob("*/*/[!.]*")):
        digest.update(name.encode() + (STORED / name).read_bytes())
    assert digest.hexdigest() == "f71a077aa2e0eff882e9ebd3a272096008df120995dd15af3c2f5fa6e1ea8da5"


def test_the_record_opens_and_keeps_its_name(finished):
    result, lines = finished.read_result(), finished.read_metrics()
    assert (state(finished), result.top1, result.params) == ("done", 67.0, 2035)
    assert [line["epoch"] for line in lines] == [1, 2, 3, 4] and lines[-1]["top1"] == result.top1
    assert run_name(stored_settings(finished.read_config())) == finished.path.name


def test_the_weights_give_the_recorded_accuracy(finished):
    _, test = select(oqc.load_dataset("digits"), train_subset=400, test_subset=100, holdout=0)
    with torch.no_grad():
        logits = oqc.load_model(finished.path)(test.images)
    assert (logits.argmax(1) == test.labels).sum() == 67
    loss = torch.nn.functional.cross_entropy(logits, test.labels)
    assert loss.item() == pytest.approx(finished.read_metrics()[-1]["loss"], rel=1e-4)


def test_the_checkpoint_resumes_to_the_finished_run(finished, tmp_path, caplog):
    caplog.set_level("INFO", "oqc")
    shutil.copytree(STORED / "interrupted", tmp_path, dirs_exist_ok=True)
    run = only_run(tmp_path)
    train(stored_settings(run.read_config()).model_copy(update={"output_dir": tmp_path, "analyze": False}))
    assert "step 78" in caplog.text and not (tmp_path / ".archive").exists()
    for line, wanted in zip(run.read_metrics(), finished.read_metrics(), strict=True):
        for key in ("train_loss", "loss", "top1"):
            assert line[key] == pytest.approx(wanted[key], rel=1e-4)
    torch.testing.assert_close(*(oqc.load_model(each.path).state_dict() for each in (run, finished)), atol=1e-4, rtol=0)


def test_a_newer_record_is_refused(finished, tmp_path):
    shutil.copytree(finished.path, tmp_path / "run")
    newer = json.loads(finished.result.read_text()) | {"format_version": FORMAT_VERSION + 1}
    (tmp_path / "run/result.json").write_text(json.dumps(newer))
    with pytest.raises(OQCError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade oqc"):
        oqc.load_model(tmp_path / "run")
