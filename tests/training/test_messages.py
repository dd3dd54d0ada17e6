"""What a person watching a run is told."""

import logging

import tqdm.std

import oqc
from oqc.training.compiling import compile_blocks
from oqc.training.progress import Progress


def test_the_time_left_leaves_out_the_first_steps(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "oqc")
    clock = [0.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
    progress = Progress(101, shown=True)
    for step in range(1, 42):
        clock[0] += 600 if step == 1 else 1
        progress.show(step, "epoch 1/1", "loss 1.000")
    progress.close()
    [line] = caplog.messages
    assert "01:10 left" in line, "70 steps of a second remain after the 31st"


def test_compiling_hides_the_search_for_cuda_and_nothing_else(caplog, monkeypatch):
    monkeypatch.setattr("torch.nn.Module.compile", lambda *_, **__: None)
    compile_blocks(oqc.create_model("mlp", "tiny", "digits"), "key")
    logger = logging.getLogger("torch.utils.cpp_extension")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    logger.warning("No CUDA runtime is found, using CUDA_HOME='%s'", "cuda")
    logger.warning("Your compiler is too old.")
    assert caplog.messages == ["Your compiler is too old."]
