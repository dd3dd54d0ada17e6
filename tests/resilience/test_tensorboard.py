import pytest

from oqc.errors import OQCError
from oqc.training import loggers
from oqc.training.run import train
from tests.resilience.harness import interrupt, only_run, small

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def test_the_curves_are_the_records_after_a_resume_and_after_a_rerun(tmp_path, monkeypatch):
    def assert_curves_are_the_records():
        run = only_run(tmp_path)
        shown = events.EventAccumulator(str(tmp_path / "tensorboard" / run.path.name)).Reload()
        for tag in ("top1", "seconds", "scalars/blocks.0.mlp.gate_logit"):
            recorded = [line["scalars"].get(tag.removeprefix("scalars/"), line.get(tag)) for line in run.read_metrics()]
            assert [event.step for event in shown.Scalars(tag)] == [1, 2, 3]
            assert [event.value for event in shown.Scalars(tag)] == pytest.approx(recorded)

    settings = small(tmp_path, "logger=tensorboard")
    interrupt(monkeypatch, settings, 6)
    train(settings)
    assert_curves_are_the_records()
    train(settings.model_copy(update={"rerun": True}), "again")
    assert_curves_are_the_records()


def test_a_folder_that_cannot_be_made_does_not_stop_the_run(tmp_path, caplog):
    (tmp_path / "tensorboard").touch()
    assert train(small(tmp_path, "logger=tensorboard")).status == "finished"
    assert "TensorBoard" in caplog.text


def test_a_missing_package_is_named_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "find_spec", lambda name: None)
    with pytest.raises(OQCError, match="pip install tensorboard"):
        train(small(tmp_path, "logger=tensorboard"))
    assert not list(tmp_path.iterdir())
