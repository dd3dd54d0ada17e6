"""What a person watching a run is told."""

import logging

import tqdm.std

from oqc.training.progress import Progress


def test_the_time_left_leaves_out_the_first_steps(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "oqc")
    clock = [0.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
    with Progress(101, shown=True) as progress:
        for step in range(1, 42):
            clock[0] += 600 if step == 1 else 1
            progress.show(step, "epoch 1/1", "loss 1.000")
    [line] = caplog.messages
    assert "01:10 left" in line, "70 steps of a second remain after the 31st"
