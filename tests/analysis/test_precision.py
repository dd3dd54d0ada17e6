"""TF32 is off where a figure is measured, and the process's switches are left as they were."""

from contextlib import suppress
from operator import attrgetter

import pytest
import torch
from torch import nn

from oqc.analysis.redundancy import redundancy
from oqc.models.precision import full_float32

OPERATIONS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]
NEWER = ["fp32_precision", *(f"{name}.fp32_precision" for name in ["cudnn", *OPERATIONS])]
OLDER = ["matmul_precision", "cuda.matmul.allow_tf32", "cudnn.allow_tf32"]


def switches():
    """Those that can be read: PyTorch refuses an older one that the newer contradict."""
    values = {}
    for name in OLDER + NEWER:
        with suppress(RuntimeError):
            older = name == "matmul_precision"
            values[name] = torch.get_float32_matmul_precision() if older else attrgetter(name)(torch.backends)
    return values


def switch(values):
    for name, value in values.items():
        if name == "matmul_precision":
            torch.set_float32_matmul_precision(value)
        else:
            owner, _, attribute = f"backends.{name}".rpartition(".")
            setattr(attrgetter(owner)(torch), attribute, value)


@pytest.fixture(
    params=[
        {},
        {"cuda.matmul.allow_tf32": True},
        {"cudnn.allow_tf32": False},
        {"matmul_precision": "high"},
        {"matmul_precision": "medium"},
        {"fp32_precision": "tf32"},
        {"cuda.matmul.fp32_precision": "tf32"},
        {"cuda.matmul.allow_tf32": True, "cudnn.conv.fp32_precision": "ieee"},
    ],
    ids=str,
)
def before(request):
    original = switches()
    switch(request.param)
    yield switches()
    switch(original)


def test_every_switch_is_off_inside_and_as_before_even_after_an_error(before):
    with pytest.raises(KeyError), full_float32():
        inside = switches()
        raise KeyError
    assert [inside[name] for name in OLDER] == ["highest", False, False]
    assert {inside[f"{name}.fp32_precision"] for name in OPERATIONS} == {"ieee"}
    assert switches() == before


def test_the_regression_runs_without_tf32_and_changes_no_switch(before):
    model, seen = nn.Linear(2, 2), set()
    model.register_forward_hook(lambda *_: seen.add(torch.backends.cuda.matmul.allow_tf32))
    redundancy(model, torch.zeros(5, 2), 5)
    assert seen == {False}
    assert switches() == before
