"""The pooled intervals, against known answers and by simulation."""

import numpy as np
import pytest
from scipy import stats

from oqc.report.stats import Estimate, minus, pooled_spread, scatters_more


def by_seed(table):
    return [dict(enumerate(row)) for row in table]


def test_two_rows_give_the_paired_interval():
    a, b = [61.0, 62.5, 63.0], [60.0, 61.0, 62.0]
    rows = by_seed([a, b])
    assert Estimate(minus(*rows), 1, pooled_spread(rows)).interval == pytest.approx(
        tuple(stats.ttest_rel(a, b).confidence_interval())
    )


def test_the_spread_is_the_residual_of_a_regression_on_row_and_seed():
    table = np.random.default_rng(0).normal(50, 1, (5, 3))
    design = np.hstack([np.repeat(np.eye(5), 3, axis=0), np.tile(np.eye(3), (5, 1))[:, 1:]])
    (squares,) = np.linalg.lstsq(design, table.flatten())[1]
    assert pooled_spread(by_seed(table)) == pytest.approx((np.sqrt(2 * squares / 8), 8))


@pytest.mark.parametrize(
    "table", [[[1.0], [2.0]], [[1.0, 2.0]], [[100.0, 100.0], [100.0, 100.0]], [[1.1, 2.2], [3.3, 4.4]]]
)
def test_without_a_spread_there_is_no_interval(table):
    assert pooled_spread(by_seed(table)) is None


def simulate(layers, own_spread=1.0, studies=1000):
    """Three seeds a layer. The share of studies in which all intervals hold the truth, and that with a warning."""
    rng, covered, warned = np.random.default_rng(0), 0, 0
    truth, spreads = rng.uniform(30, 50, layers), np.array([own_spread] + [1.0] * (layers - 1))
    for _ in range(studies):
        rows = by_seed(truth[:, None] + rng.normal(0, 2, 3) + spreads[:, None] * rng.normal(size=(layers, 3)))
        # All intervals are equally wide, so the one that is farthest off decides.
        errors = [
            minus(rows[0], {s: v + truth[0] - true for s, v in row.items()})
            for row, true in zip(rows, truth, strict=True)
        ]
        worst = max(errors[1:], key=lambda values: abs(sum(values.values())))
        low, high = Estimate(worst, layers - 1, pooled_spread(rows)).interval
        covered += low < 0 < high
        warned += scatters_more(rows, 0)
    return covered / studies, warned / studies


@pytest.mark.parametrize(("layers", "expected"), [(5, 0.96), (16, 0.97)])
def test_the_intervals_hold_together_at_95_percent(layers, expected):
    covered, warned = simulate(layers)
    assert covered == pytest.approx(expected, abs=0.01) and warned < 0.02


@pytest.mark.slow
def test_a_layer_that_scatters_three_times_as_much_is_not_covered_and_often_goes_unnamed():
    covered, warned = simulate(16, own_spread=3.0)
    assert (covered, warned) == pytest.approx((0.76, 0.45), abs=0.02)
