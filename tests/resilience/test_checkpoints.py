import errno
import random
import signal
from pathlib import Path

import pytest
import torch

from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.result import FORMAT_VERSION
from oqc.training import run as training
from oqc.training.checkpoints import Checkpoints
from oqc.training.run import train
from oqc.training.signals import HeldSignals
from tests.resilience.harness import computed, folder_of, interrupt, small, steps_saved


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(RunFolder(tmp_path))


def test_damage_anywhere_never_gives_wrong_values(checkpoints):
    weights = torch.arange(40.0)
    for step in (1, 2):
        checkpoints.save(step, {"step": step, "weights": weights * step})
    newest = checkpoints.folder.checkpoints()[0]
    whole, draw, fallen_back = newest.read_bytes(), random.Random(0), 0
    directory = whole.index(b"PK\x01\x02")  # no checksum covers the archive's own index
    flips = [(draw.randrange(directory), draw.randrange(8)) for _ in range(200)]
    flips += [(place, 4) for place in range(directory, len(whole))]
    damaged = [whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :] for place, bit in flips]
    for content in [*damaged, b"", whole[:-1], whole[:100], bytes(len(whole))]:
        newest.write_bytes(content)
        state = checkpoints.latest()
        assert torch.equal(state["weights"], weights * state["step"])
        fallen_back += state["step"] == 1
    assert fallen_back > 200


def test_a_damaged_checkpoint_does_not_push_out_a_whole_one(checkpoints):
    for step in (1, 2, 3):
        checkpoints.save(step, {})
    assert steps_saved(checkpoints.folder) == [3, 2]
    checkpoints.folder.checkpoints()[0].write_bytes(b"")
    checkpoints.latest()
    checkpoints.save(4, {})
    assert steps_saved(checkpoints.folder) == [4, 2]


@pytest.mark.parametrize(("damaged", "said"), [(1, "Resuming at step 5"), (2, "is damaged")])
def test_a_run_resumes_from_what_is_whole(tmp_path, monkeypatch, caplog, expected, damaged, said):
    caplog.set_level("INFO", "oqc")
    run = interrupt(monkeypatch, small(tmp_path), step=7)
    for path in run.checkpoints()[:damaged]:
        path.write_bytes(path.read_bytes()[:1000])
    train(small(tmp_path))
    assert said in caplog.text and computed(run) == expected and not list(run.path.glob("checkpoint*"))


def test_a_full_disk_is_named_and_costs_nothing(checkpoints, monkeypatch):
    def no_space(path, content):
        path.write_text("the beginning")
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoints.save(1, {"step": 1})
    monkeypatch.setattr(Path, "write_bytes", no_space)
    for step in (1, 2):
        with pytest.raises(OQCError, match="No space"):
            checkpoints.save(step, {"step": 2})
    assert checkpoints.latest()["step"] == 1 and len(list(checkpoints.folder.path.iterdir())) == 1


def test_a_newer_checkpoint_is_refused_and_kept(checkpoints):
    checkpoints.save(1, {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(OQCError, match="Upgrade oqc"):
        checkpoints.latest()
    assert steps_saved(checkpoints.folder) == [1]


@pytest.mark.parametrize(("saving_takes", "saved"), [(0, [3, 4, 7, 8, 11]), (10, [3, 6, 9, 12])])
def test_saving_goes_by_the_clock_and_by_the_epoch_where_that_is_cheap(tmp_path, monkeypatch, saving_takes, saved):
    now, steps = [0.0], []

    def tick(seconds):
        now[0] += seconds

    monkeypatch.setattr(training, "perf_counter", lambda: now[0])
    monkeypatch.setattr(training, "seed_step", lambda *_: tick(100))
    monkeypatch.setattr(Checkpoints, "save", lambda self, step, state: (steps.append(step), tick(saving_takes)))
    train(small(tmp_path, checkpoint_minutes=5))
    assert steps == saved


def test_a_later_signal_does_not_hide_an_earlier_one():
    got, numbers = [], [signal.SIGUSR2, signal.SIGTERM]
    before = [signal.signal(number, lambda number, frame: got.append(number)) for number in numbers]
    try:
        with HeldSignals() as held:
            for number in numbers:
                signal.raise_signal(number)
            assert not got
            held.deliver(held.pending)
            assert got == numbers and not held.pending
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["optimizer=muon", "optimizer=sgd", "precision=float16", "micro_batch=10"])
def test_resuming_is_exact_under_other_settings(tmp_path, monkeypatch, change):
    whole, cut = small(tmp_path / "whole", change, epochs=2), small(tmp_path / "cut", change, epochs=2)
    train(whole)
    run = interrupt(monkeypatch, cut, step=4)
    train(cut)
    assert computed(run) == computed(folder_of(whole))


@pytest.mark.parametrize("what", ["config", "data"])
def test_a_checkpoint_of_another_config_or_other_data_is_never_resumed(tmp_path, monkeypatch, caplog, expected, what):
    run = interrupt(monkeypatch, small(tmp_path), step=6)
    state = torch.load(run.checkpoints()[0], weights_only=True)
    state["origin"][what] = "another"
    state["training"]["model"] = {name: tensor * 0 for name, tensor in state["training"]["model"].items()}
    torch.save(state, run.checkpoints()[0])
    train(small(tmp_path))
    assert what in caplog.text and computed(run) == expected
