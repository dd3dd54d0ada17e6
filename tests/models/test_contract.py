"""The properties that a layer must have, what is found out about it, and what a run does with both."""

import json
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oqc
from oqc.cli import main
from oqc.config.compose import compose_settings
from oqc.config.overrides import choices
from oqc.errors import OQCError
from oqc.models.contract import check_contract
from oqc.models.specimen import Specimen
from oqc.models.traits import traits_of
from oqc.records.identity import identity
from oqc.records.migrate import result as migrated
from oqc.tasks import task_for

WIDTH = 8
SHARED = nn.Linear(WIDTH, WIDTH)


class Layer(nn.Module):
    """An MLP, followed by `after(self, y)`. `parts()` gives further attributes."""

    def __init__(self, parts, after, width=WIDTH, hidden=16):
        super().__init__()
        self.up, self.down, self.after = nn.Linear(width, hidden), nn.Linear(hidden, width), after
        for name, part in parts().items():
            setattr(self, name, part)

    def forward(self, x):
        return self.after(self, self.down(self.up(x).tanh()))


def specimen(parts=dict, after=lambda m, y: y):
    return Specimen("mine", lambda: Layer(parts, after), 12, WIDTH)


def weight(value=None, **options):
    return nn.Parameter(torch.randn(WIDTH) if value is None else torch.full((WIDTH,), value), **options)


def old_weight_norm(layer):
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(layer)


def lazily(m, y):
    if not hasattr(m, "w"):
        m.w = weight(1.0)
    return y * m.w


def counting(m, y):
    m.calls += m.training or m.always
    return y * (1 + m.calls)


BROKEN = {
    "a tuple": (dict, lambda m, y: (y, 0), "tuple"),
    "an output that broadcasts": (dict, lambda m, y: y.mean(1, keepdim=True), "shape"),
    "squeeze": (dict, lambda m, y: y.squeeze(), "shape"),
    "a crash": (dict, lambda m, y: y.view(4, 12, WIDTH), "test_contract.py:"),
    "dropout": (dict, lambda m, y: F.dropout(y, 0.01), "each call"),
    "a rare branch": (dict, lambda m, y: y * (torch.rand(()) > 0.1), "each call"),
    "NumPy's noise": (dict, lambda m, y: y + np.random.rand(), "each call"),
    "a new module on each call": (dict, lambda m, y: nn.Linear(WIDTH, WIDTH)(y), "each call"),
    "state in evaluation": (lambda: {"calls": 0, "always": True}, counting, "each call"),
    "across": (lambda: {"a": nn.MultiheadAttention(WIDTH, 2)}, lambda m, y: m.a(y, y, y)[0], "its batch"),
    "a leak behind a zero": (lambda: {"w": weight(0.0)}, lambda m, y: y + m.w * y.mean(0), "its batch"),
    "a leak behind a logarithm": (
        lambda: {"w": weight(1.0)},
        lambda m, y: m.w.log().sum() * y.mean(0) + y,
        "its batch",
    ),
    "earlier examples": (dict, lambda m, y: y.cumsum(0), "its batch"),
    "the batch size": (dict, lambda m, y: y / len(y), "its batch"),
    "batch statistics": (
        lambda: {"n": nn.BatchNorm1d(12, track_running_stats=False)},
        lambda m, y: m.n(y),
        "its batch",
    ),
    "a plain list": (lambda: {"more": [nn.Linear(WIDTH, WIDTH)]}, lambda m, y: m.more[0](y), "ModuleList"),
    "a scaled parameter": (lambda: {"w": weight(1.0) * 0.5}, lambda m, y: y * m.w, "ModuleList"),
    "torch.empty": (lambda: {"w": nn.Parameter(torch.empty(WIDTH))}, lambda m, y: y + m.w, "initializes"),
    "a late parameter": (dict, lazily, "in forward"),
    "a detached weight": (lambda: {"w": weight()}, lambda m, y: y * m.w.data, "never change"),
    "a frozen weight": (lambda: {"w": weight(requires_grad=False)}, lambda m, y: y * m.w, "never change"),
    "a step function": (lambda: {"w": weight(0.01)}, lambda m, y: y + m.w.sign(), "never change"),
    "a plain tensor": (lambda: {"w": torch.randn(WIDTH)}, lambda m, y: y * m.w, "state_dict"),
    "a buffer that is not saved": (
        lambda: {"w": nn.Buffer(torch.randn(WIDTH), persistent=False)},
        lambda m, y: y * m.w,
        "state_dict",
    ),
    "a plain counter": (lambda: {"calls": 0, "always": False}, counting, "state_dict"),
    "manual_seed": (lambda: {"g": torch.manual_seed(0)}, lambda m, y: y, "seeds"),
    "a generator of its own": (
        lambda: {"w": nn.Parameter(torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0)))},
        lambda m, y: y @ m.w,
        "seeds",
    ),
    "a global module": (lambda: {"shared": SHARED}, lambda m, y: m.shared(y), "share"),
}
# With whether it mixes tokens, and whether it needs the whole batch.
SOUND = {
    "plain": (dict, lambda m, y: y, False, False),
    "dropout": (dict, lambda m, y: F.dropout(y, 0.3, m.training), False, False),
    "noise times zero": (dict, lambda m, y: y + m.training * torch.randn_like(y), False, False),
    "fixed features": (lambda: {"w": nn.Buffer(torch.randn(WIDTH))}, lambda m, y: y * m.w, False, False),
    "the identity": (lambda: {"w": nn.Parameter(torch.eye(WIDTH))}, lambda m, y: y @ m.w, False, False),
    "a formula": (
        lambda: {"w": nn.Parameter(torch.logspace(-1, 0, WIDTH).outer(torch.linspace(1, 2, WIDTH)))},
        lambda m, y: y @ m.w,
        False,
        False,
    ),
    "a Fourier filter": (
        lambda: {"w": nn.Parameter(torch.ones(7, WIDTH, dtype=torch.cfloat).cumsum(0))},
        lambda m, y: torch.fft.irfft(torch.fft.rfft(y, dim=1) * m.w, dim=1),
        True,
        False,
    ),
    "dropout on routed tokens": (
        dict,
        lambda m, y: y.masked_scatter(y > 0, F.dropout(y[y > 0], 0.3, m.training)),
        False,
        False,
    ),
    "layer drop": (dict, lambda m, y: torch.zeros_like(y) if m.training and torch.rand(()) < 0.6 else y, False, False),
    "weight norm": (lambda: {"n": old_weight_norm(nn.Linear(WIDTH, WIDTH))}, lambda m, y: m.n(y), False, False),
    "float32 only": (dict, lambda m, y: torch.zeros(y.shape).masked_scatter(y == y, y), False, False),
    "a misspelt name": (lambda: {"no_weight_decay": lambda: ["upp.weight"]}, lambda m, y: y, False, False),
    "a constant": (lambda: {"w": torch.arange(WIDTH)}, lambda m, y: y * m.w, False, False),
    "a clamp at its edge": (
        lambda: {"w": nn.Parameter(torch.zeros(()))},
        lambda m, y: y * m.w.relu() + y,
        False,
        False,
    ),
    "an unused weight": (lambda: {"w": weight()}, lambda m, y: y, False, False),
    "quantized": (dict, lambda m, y: y + ((y * 127).round() / 127 - y).detach(), False, False),
    "batch norm": (lambda: {"n": nn.BatchNorm1d(WIDTH)}, lambda m, y: m.n(y.mT).mT, False, True),
    "a mean in training": (dict, lambda m, y: y - m.training * y.mean(0), False, True),
    "a saved counter": (lambda: {"calls": nn.Buffer(torch.zeros(())), "always": False}, counting, False, True),
    "mixing behind a zero": (lambda: {"w": weight(0.0)}, lambda m, y: y + m.w * y.roll(1, 1), True, False),
    "one pair of tokens": (dict, lambda m, y: y + F.pad(y[:, 3:4], (0, 0, 11, 0)), True, False),
    "attention": (
        lambda: {"a": nn.MultiheadAttention(WIDTH, 2, batch_first=True)},
        lambda m, y: m.a(y, y, y)[0],
        True,
        False,
    ),
}


@pytest.mark.parametrize("slip", BROKEN)
def test_a_broken_layer_is_refused_with_its_cause(slip):
    *parts, cause = BROKEN[slip]
    with pytest.raises(OQCError, match=cause):
        check_contract(specimen(*parts))


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_layer_passes_and_its_kind_is_found(kind):
    *parts, mixes_tokens, whole_batch = SOUND[kind]
    check_contract(layer := specimen(*parts))
    traits = traits_of(layer)
    assert (traits.mixes_tokens, bool(traits.needs_whole_batch)) == (mixes_tokens, whole_batch)


@pytest.mark.parametrize("name", choices("ffn"))
def test_bundled_layers_pass_and_older_records_get_the_same_kind(name):
    data = "wikitext2" if name == "canon" else "digits"
    task = task_for(
        compose_settings([f"ffn={name}", "model=tiny", "model.depth=1", "ffn.hidden=16", f"dataset={data}"])
    )
    traits = task.examine(task.build())
    mixes = name.startswith("oqc") or name in ("afbo", "canon", "convglu", "grn", "mixffn")
    assert (traits.mixes_tokens, traits.needs_whole_batch) == (mixes, "")
    assert migrated({"format_version": 2, "identity": identity(task.settings)}, dict)["mixes_tokens"] is mixes


def from_table(width, hidden, kind):
    return Layer(*(BROKEN | SOUND)[kind][:2], width, hidden)


def all_in_a_list(width, hidden):
    layer = nn.Module()
    layer.parts = [nn.Linear(width, hidden), nn.Linear(hidden, width)]
    layer.forward = lambda x: layer.parts[1](layer.parts[0](x))
    return layer


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs/ffn").mkdir(parents=True)
    (tmp_path / "configs/ffn/mine.yaml").write_text(f"name: mine\n_target_: {__name__}.from_table\nkind: plain")
    small = ["ffn=mine", "dataset=digits", "model=tiny", "model.depth=1", f"model.width={WIDTH}", "analyze=false"]
    small += ["epochs=1", "batch_size=200", "train_subset=200", "test_subset=20"]
    return lambda name, *more: main([name, *small, "model.match_tolerance=0.1", *more])


@pytest.mark.parametrize("name", ["check", "train"])
def test_commands_refuse_a_broken_layer_and_write_nothing(command, name, capsys, tmp_path):
    assert command(name, "ffn.kind=across") == 1
    assert "batch_first" in capsys.readouterr().err and not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("kind", ["layer drop", "weight norm"])
def test_unusual_layers_train(command, kind):
    assert command("train", f"ffn.kind='{kind}'", "batch_size=50") == 0


@pytest.mark.parametrize(("kind", "cause"), [("float32 only", "autocast"), ("a misspelt name", "no_weight_decay")])
def test_the_check_finds_what_would_fail_later_or_go_unnoticed(command, capsys, kind, cause):
    assert command("check", f"ffn.kind='{kind}'", "precision=bfloat16", "--steps=2") == 1
    assert cause in capsys.readouterr().err


def test_weights_that_matching_misses_are_named_as_the_cause(command, capsys):
    assert command("check", f"ffn._target_={__name__}.all_in_a_list", "~ffn.kind") == 1
    assert "ModuleList" in capsys.readouterr().err


def test_batch_norm_always_sees_the_whole_batch(command, capsys, tmp_path):
    assert command("train", "ffn.kind='batch norm'", "micro_batch=2") == 1 and "micro_batch" in capsys.readouterr().err
    for size in ("auto", 200):  # on a CPU, auto would otherwise split this batch
        assert command("train", "ffn.kind='batch norm'", f"micro_batch={size}", f"output_dir={size}_runs") == 0
    auto, whole = (json.loads(path.read_text()) for path in tmp_path.glob("*_runs/*/result.json"))
    assert auto["loss"] == whole["loss"] and auto["mixes_tokens"] is False


def test_fewer_evaluations_change_nothing(command, tmp_path):
    for every in (1, 2, "null"):
        assert command("train", "epochs=3", f"evaluate_every={every}", f"output_dir=every_{every}") == 0
    logs = [list(map(json.loads, path.read_text().splitlines())) for path in sorted(tmp_path.glob("*/*/metrics.jsonl"))]
    assert [[line["epoch"] for line in log if "top1" in line] for log in logs] == [[1, 2, 3], [2, 3], [3]]
    assert len({log[-1]["loss"] for log in logs}) == 1


def convolutional(width, hidden):
    return nn.ModuleDict(
        {"up": nn.Linear(width, hidden), "conv": nn.Conv2d(hidden, hidden, 3, groups=hidden)}
        | {"down": nn.Linear(hidden, width)}
    )


class Derived(oqc.FeedForward):
    def __init__(self, width, hidden):
        super().__init__(width, hidden, host="mixffn", space=None)


@pytest.mark.parametrize("init", ["fan_in", "stock"])
@pytest.mark.parametrize(("target", "hidden"), [("convolutional", 512), ("convolutional", 64), ("Derived", 512)])
def test_a_users_layer_can_have_the_initialization_of_ours(command, init, target, hidden):
    shared = ["model=tiny", "dataset=digits", f"ffn.hidden={hidden}", f"ffn.init={init}"]
    own = ["ffn=mine", f"ffn._target_={__name__}.{target}", "~ffn.kind"]
    theirs, ours = (
        task_for(compose_settings([*each, *shared])).build().blocks[0].mlp for each in (own, ["ffn=mixffn"])
    )
    for a, b in zip(theirs.parameters(), ours.parameters(), strict=True):
        assert a.std().item() == pytest.approx(b.std().item(), rel=0.2)
