import math

import numpy as np
import pytest

from oqc.report.formats import fixed, mean_and_std, scaled, signed
from oqc.report.stats import contrast


def by_seed(*values):
    return dict(enumerate(values))


@pytest.mark.parametrize(("family", "t"), [(1, 2.776445), (5, 4.604095)])
def test_equal_spreads_give_the_textbook_interval(family, t):
    half = t * math.sqrt(2 / 3)  # a variance of 1 on each side, and four degrees of freedom
    assert contrast([4, 5, 6], [1, 2, 3], family).interval == pytest.approx((3 - half, 3 + half))


@pytest.mark.parametrize("b", [None, [0.0] * 5])
def test_a_side_without_spread_adds_no_degrees_of_freedom(b):
    half = 4.302653 / math.sqrt(3)
    assert contrast([4, 5, 6], b).interval == pytest.approx((5 - half, 5 + half))


@pytest.mark.parametrize(("a", "b"), [([1.0], [1, 2, 3]), ([5, 6], [1]), ([97.3 - 97.0, 0.3], [0.0, 0.0])])
def test_one_value_or_no_spread_gives_no_interval_and_no_verdict(a, b):
    assert contrast(a, b).interval is None and contrast(a, b).verdict() == "inconclusive"


@pytest.mark.parametrize("spread", [1, 3])
def test_three_seeds_hold_the_truth_95_times_in_100_also_where_one_layer_scatters_more(spread):
    a, b = np.random.default_rng(0).normal(size=(2, 800, 3))
    verdicts = [contrast(spread * x, y).verdict() for x, y in zip(a, b, strict=True)]
    assert verdicts.count("inconclusive") / len(verdicts) == pytest.approx(0.955, abs=0.02)


def test_five_seeds_find_the_papers_gain_as_one_of_three_contrasts():
    a, b = np.random.default_rng(0).normal(60, 0.22, size=(2, 100, 5))
    assert {contrast(x + 1.34, y, 3).verdict() for x, y in zip(a, b, strict=True)} == {"above"}


def test_numbers_as_text():
    assert mean_and_std(by_seed(1.0, 2.0, 3.0)) == "2.00 ± 1.00"
    assert mean_and_std(by_seed(1.0)) == "1.00"
    assert (signed(-0.001), signed(-1.5)) == ("+0.00", "−1.50")
    assert [scaled(n) for n in (999, 132_160, 6_400_000, 21_500_000_000)] == [
        "999",
        "132.2 k",
        "6.400 M",
        "21.50 G",
    ]


def test_the_last_bit_does_not_change_the_text():
    assert fixed(math.nextafter(0.125, 1)) == fixed(math.nextafter(0.125, 0))
