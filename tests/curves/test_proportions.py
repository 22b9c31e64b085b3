import numpy as np
import pytest
from scipy import optimize, stats

from dpsurv_gateway.estimation.product_limit import isotonic
from dpsurv_gateway.estimation.proportions import covering_variance, proportion_limits
from dpsurv_gateway.privacy import Noise

Z = stats.norm.ppf(0.975)


@pytest.mark.parametrize("successes", [0, 1, 17, 40])
def test_without_noise_the_limits_are_wilsons(successes):
    expected = stats.binomtest(successes, 40).proportion_ci(method="wilsoncc")
    assert proportion_limits(successes / 40, 1 / 40, 0, 0, Z, 1 / 40) == pytest.approx(expected)


def test_with_only_noise_the_limits_are_fiellers():
    inside, outside, sd = 30, 70, 12
    for p in proportion_limits(0.3, 0, (sd / 100) ** 2, (sd / 100) ** 2, Z, 0):
        assert abs((1 - p) * inside - p * outside) / (sd * np.hypot(1 - p, p)) == pytest.approx(Z)


def test_a_denominator_that_may_be_zero_gives_no_limits():
    assert proportion_limits(0.3, 0.01, 0.2, 0.2, Z, 0.01) == (0, 1)


def test_a_normal_interval_covers_laplace_noise():
    margin = Z * covering_variance(Noise("laplace", 3), 0.95) ** 0.5
    assert 2 * stats.laplace(scale=3).sf(margin) == pytest.approx(0.05)


def test_isotonic_matches_scipy():
    rng = np.random.default_rng(0)
    values, weights = np.arange(50) + 9 * rng.normal(size=50), 10 ** rng.uniform(0, 12, 50)
    expected = optimize.isotonic_regression(values, weights=weights).x
    np.testing.assert_allclose(isotonic(values, weights), expected, atol=1e-9)
