import errno
import random
import signal
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest
import torch

from oqc.errors import OQCError
from oqc.records.folder import RunFolder, find_runs
from oqc.records.result import FORMAT_VERSION, Hardware
from oqc.training import saving
from oqc.training.checkpoints import Checkpoints
from oqc.training.ranks import Ranks
from oqc.training.run import train
from oqc.training.signals import HeldSignals
from tests.resilience.harness import computed, folder_of, interrupt, small, steps_saved

LAYER = """
from torch import nn

class Layer(nn.Sequential):
    def __init__(self, width, hidden):
        super().__init__(nn.Linear(width, hidden), nn.{}(), nn.Dropout(0.2), nn.Linear(hidden, width))
"""


@pytest.fixture
def checkpoints(tmp_path):
    return Checkpoints(RunFolder(tmp_path), {"data": "a"}, Hardware(device="cpu", name="any", threads=1))


@pytest.fixture
def own_layer(tmp_path, monkeypatch):
    """Settings with a user's layer, and a way to edit its source and to start over as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edit(activation, restart=True):
        (tmp_path / "edited_layer.py").write_text(LAYER.format(activation))
        invalidate_caches()
        if restart:
            sys.modules.pop("edited_layer", None)

    edit("ReLU")
    settings = small(tmp_path / "runs")
    ffn = type(settings.ffn).model_validate({"name": "own", "_target_": "edited_layer.Layer", "hidden": 32})
    yield settings.model_copy(update={"ffn": ffn}), edit
    sys.modules.pop("edited_layer", None)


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
        with pytest.raises(OQCError, match=r"No space left on device\. Free some space"):
            checkpoints.save(step, {"step": 2})
    assert checkpoints.latest()["step"] == 1 and len(list(checkpoints.folder.path.iterdir())) == 1


def test_a_newer_checkpoint_is_refused_and_kept(checkpoints):
    checkpoints.save(1, {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(OQCError, match="Upgrade oqc"):
        checkpoints.latest()
    assert steps_saved(checkpoints.folder) == [1]


def test_saving_goes_by_the_clock_and_by_the_epoch(monkeypatch):
    now, saved = 0.0, []

    def save():
        nonlocal now
        saved.append(now)
        now += 1

    monkeypatch.setattr(saving, "perf_counter", lambda: now)
    policy = saving.Saving(save, 5, Ranks(), HeldSignals())
    for now in (299, 300, 600, 601):  # noqa: B007 (the clock reads it)
        policy.after_step(0)
    assert saved == [300, 601]
    for now, last in [(610, False), (700, False), (900, True)]:  # noqa: B007
        policy.after_epoch(0, last=last)
    assert saved == [300, 601, 700]  # at 610, saving would have taken an eighth of the time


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


def test_changed_code_is_never_resumed(own_layer, monkeypatch, caplog, tmp_path):
    settings, edit = own_layer
    run = interrupt(monkeypatch, settings, step=6)
    edit("GELU")
    train(settings)
    assert "model code changed since the checkpoint" in caplog.text
    assert [steps_saved(old) for old in find_runs(settings.output_dir / ".archive")] == [[5, 4]]
    fresh = settings.model_copy(update={"output_dir": tmp_path / "fresh"})
    interrupt(monkeypatch, fresh, step=6)  # and its dropout resumes exactly
    train(fresh)
    assert computed(run) == computed(folder_of(fresh))


def test_an_edit_during_a_sweep_is_not_credited_to_the_loaded_code(own_layer, caplog):
    settings, edit = own_layer
    first = train(settings)
    edit("GELU", restart=False)
    second = settings.model_copy(update={"seed": 1})
    assert train(second).code_fingerprint == first.code_fingerprint
    edit("GELU")
    train(second)
    assert "is skipped, but its model code changed" in caplog.text


@pytest.mark.parametrize("what", ["config", "data"])
def test_a_checkpoint_of_another_config_or_other_data_is_never_resumed(tmp_path, monkeypatch, caplog, expected, what):
    run = interrupt(monkeypatch, small(tmp_path), step=6)
    state = torch.load(run.checkpoints()[0], weights_only=True)
    state["origin"][what] = "another"
    state["training"]["model"] = {name: tensor * 0 for name, tensor in state["training"]["model"].items()}
    torch.save(state, run.checkpoints()[0])
    train(small(tmp_path))
    assert f"{what} changed since the checkpoint" in caplog.text and computed(run) == expected
