"""One run on two gloo ranks over loopback."""

import signal
import socket
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from oqc.cli import main
from oqc.records.folder import find_runs
from oqc.tasks.images import task as image_task
from oqc.tasks.images.task import ImageTask
from tests.resilience.harness import (
    STEP,
    Process,
    before_call,
    command,
    computed,
    interrupt,
    only_run,
    signal_at,
    small,
    state,
)

pytestmark = pytest.mark.slow

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}


def store_on_loopback():
    """Where ranks meet. Left to itself, such a store would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    return torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )


def two_ranks(folder, argv, setups=(None, None)):
    store = store_on_loopback()
    env = LOOPBACK | {"MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    ranks = [
        Process(folder, argv, setup, env | {"WORLD_SIZE": "2", "RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank, setup in enumerate(setups)
    ]
    return [rank.wait() for rank in ranks], [rank.output for rank in ranks]


def note_images(name, patch=setattr):
    """Keep what the model is trained on and evaluated on."""
    seen, loss, tally = {"trained": [], "evaluated": []}, ImageTask.loss, image_task.tally

    def noting_loss(task, logits, targets):
        if targets.shape[1] == 10:  # the digits, and not the toy of the probes
            seen["trained"].append(targets.clone())
        return loss(task, logits, targets)

    def noting_tally(model, split, batch_size):
        seen["evaluated"].append(split.images.clone())
        torch.save(seen, name)
        return tally(model, split, batch_size)

    patch(ImageTask, "loss", noting_loss)
    patch(image_task, "tally", noting_tally)


def assert_close(run, reference):
    ours, theirs = load_file(run.weights), load_file(reference.weights)
    for name in theirs:
        if name.endswith("qkv.bias"):  # the keys' third has no gradient, and Adam blows its rounding noise up
            ours[name].view(3, -1)[1] = theirs[name].view(3, -1)[1]
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    for line, wanted in zip(run.read_metrics(), reference.read_metrics(), strict=True):
        for key in ("train_loss", "grad_norm", "loss", "top1", "top5"):
            assert line[key] == pytest.approx(wanted[key], rel=1e-4)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    codes, outputs = two_ranks(folder, command(folder), [partial(note_images, f"seen{rank}") for rank in (0, 1)])
    assert codes == [0, 0], outputs
    return folder, outputs


def test_two_ranks_train_the_run_of_one_process(shared, tmp_path, monkeypatch):
    folder, outputs = shared
    note_images(tmp_path / "seen", monkeypatch.setattr)
    assert main(command(tmp_path)) == 0
    run = only_run(folder)
    assert_close(run, only_run(tmp_path))
    assert run.read_result().hardware.world_size == 2 and "top-1" in outputs[0] and "top-1" not in outputs[1]

    alone, first, second = (torch.load(path) for path in (tmp_path / "seen", folder / "seen0", folder / "seen1"))
    for kind, count, sizes in [("trained", 12, (12, 13)), ("evaluated", 3, (25, 26))]:
        assert len(alone[kind]) == count
        for whole, *parts in zip(alone[kind], first[kind], second[kind], strict=True):
            assert tuple(map(len, parts)) == sizes and torch.equal(torch.cat(parts), whole)


def test_two_ranks_resume_exactly_after_a_signal_to_one_and_after_a_kill(shared, tmp_path):
    argv = command(tmp_path)
    codes, outputs = two_ranks(tmp_path, argv, [None, partial(signal_at, STEP, 3, signal.SIGTERM)])
    assert codes == [-signal.SIGTERM] * 2 and "saved at step 3" in outputs[0]
    codes, outputs = two_ranks(tmp_path, argv, [None, partial(signal_at, STEP, 4, signal.SIGKILL)])
    assert codes[0] != 0 and codes[1] == -signal.SIGKILL
    assert "127.0.0.1" not in only_run(tmp_path).failure.read_text()
    codes, outputs = two_ranks(tmp_path, argv)
    assert codes == [0, 0] and "Resuming at step 6" in outputs[0]
    assert computed(only_run(tmp_path)) == computed(only_run(shared[0]))


def fail():
    raise RuntimeError("only here")


def test_ranks_stay_in_step_through_a_sweep(tmp_path, undisturbed):
    argv = command(tmp_path, "-m", "seed=0,1", "micro_batch=5", "--max-minutes", "600")
    codes, outputs = two_ranks(tmp_path, argv, [partial(before_call, STEP, 4 + 12 + 2, fail), None])
    assert codes[0] == 1 and codes[1] != 0 and "cannot go on together" in outputs[0]
    assert [state(run) for run in find_runs(tmp_path)] == ["done", "failed"]
    codes, outputs = two_ranks(tmp_path, argv)
    assert codes == [0, 0] and "2 runs: 2 done." in outputs[0] and "2 runs" not in outputs[1]
    assert_close(find_runs(tmp_path)[0], undisturbed)


def test_two_ranks_finish_what_one_process_began(tmp_path, monkeypatch, undisturbed):
    run = interrupt(monkeypatch, small(tmp_path), step=6)
    codes, outputs = two_ranks(tmp_path, command(tmp_path))
    assert codes == [0, 0] and "Resuming at step 5" in outputs[0]
    assert_close(run, undisturbed)


def test_every_variant_trains_on_two_ranks(tmp_path):
    """DDP fails on a parameter that gets no gradient."""
    variants = "ffn=mlp,swiglu,afbo,oqc_full,oqc_lr,oqc_static,oqc_dynamic,starrelu,grn,convglu,moe"
    codes, outputs = two_ranks(tmp_path, command(tmp_path, "-m", variants, "model.depth=2", "epochs=1"))
    assert codes == [0, 0] and "11 runs: 11 done." in outputs[0], outputs


def test_an_auxiliary_loss_is_shared_like_the_rest(tmp_path):
    both, alone, moe = tmp_path / "both", tmp_path / "alone", ("ffn=moe", "ffn.balance=1", "epochs=1")
    both.mkdir()
    codes, outputs = two_ranks(both, command(both, *moe))
    assert codes == [0, 0] and main(command(alone, *moe)) == 0, outputs
    assert_close(only_run(both), only_run(alone))
    logged = [only_run(folder).read_metrics()[0]["aux_loss"] for folder in (both, alone)]
    assert logged[0] == pytest.approx(logged[1], rel=1e-4)


def torchrun(argv):
    from torch.distributed.run import main

    store = store_on_loopback()  # torchrun's own store joins this one
    main(["--nproc-per-node=2", f"--master-port={store.port}", str(Path(__file__).parents[2] / "train.py"), *argv])
    sys.exit()


def test_torchrun_trains_it_too(shared, tmp_path):
    process = Process(tmp_path, None, partial(torchrun, command(tmp_path)[1:]), LOOPBACK)
    assert process.wait() == 0, process.output
    assert computed(only_run(tmp_path)) == computed(only_run(shared[0]))
