"""Rows of one layer that were trained on either side of an edit."""

import pandas as pd
import pytest
from torch import nn

from oqc.cli import main
from oqc.training import relatives
from oqc.training.run import train
from tests.resilience.harness import small


class Powers(nn.Linear):
    edited = None  # the order at which it now computes something else

    def __init__(self, width, hidden, order, **keys_of_mlp):
        super().__init__(width, width)
        self.order = order

    def forward(self, x):
        return super().forward(x.tanh() ** self.order) * (2 if self.order == self.edited else 1)


@pytest.mark.parametrize(("edited", "compared"), [(None, True), (3, True), (2, False)])
def test_rows_are_compared_only_if_one_version_of_the_layer_gives_both(tmp_path, monkeypatch, edited, compared):
    def run(order):
        monkeypatch.setattr(relatives, "_probed", {})  # as in a new process
        train(small(tmp_path, "ffn=mlp", "ffn._target_=torch.nn.Powers", f"+ffn.order={order}", "epochs=1"))
        assert main(["tables", str(tmp_path)]) == 0
        return pd.read_csv(tmp_path / "tables/summary.csv").delta_mean.notna().any()

    monkeypatch.setattr(nn, "Powers", Powers, raising=False)
    run(2)
    monkeypatch.setattr(Powers, "edited", edited)
    assert run(3) == compared
    assert run(2), "its command trains the stale row again"
