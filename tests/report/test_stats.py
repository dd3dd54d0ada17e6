import math

import numpy as np
import pytest
from scipy import stats

from oqc.report.formats import fixed, mean_and_std, scaled, signed
from oqc.report.stats import Estimate


def by_seed(*values):
    return dict(enumerate(values))


@pytest.mark.parametrize("n", [2, 3, 5, 30])
@pytest.mark.parametrize("family", [1, 3])
def test_interval_is_scipys_paired_t_interval(n, family):
    a, b = np.random.default_rng(n).normal(60, 1, (2, n))
    expected = stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / family)
    assert Estimate(by_seed(*(a - b).tolist()), family).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("values", [(1.0,), (0.0, 0.0), (97.3 - 97.0, 96.4 - 96.1, 31.4 - 31.1)])
def test_one_value_or_equal_values_give_no_interval(values):
    assert Estimate(by_seed(*values)).interval is None
    assert Estimate(by_seed(*values)).seeds_to_exclude() is None


@pytest.mark.parametrize(("effect", "seeds"), [(0.5, 34), (-0.8, 15), (1.0, 10), (0.05, math.inf)])
def test_seeds_needed_are_the_textbook_sample_sizes(effect, seeds):
    # One-sample t test, two-sided at 5%, power 80%. These three values have a sample deviation of 1.
    assert Estimate(by_seed(effect - 1, effect, effect + 1)).seeds_to_exclude() == seeds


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
