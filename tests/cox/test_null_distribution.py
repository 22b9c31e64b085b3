"""The reference distribution against scipy's, and against simulation."""

import numpy as np
import pytest
from scipy import stats

from dpsurv_gateway.estimation.cox_null import Null


@pytest.mark.parametrize("df", [1, 4])
def test_gaussian_noise_and_a_known_variance_give_the_chi_square(df):
    null = Null(df, "gaussian", 3.0, 0.0, 2.0)
    assert null.threshold(0.05) == pytest.approx(stats.chi2.isf(0.05, df))
    assert null.p_value(7.0) == pytest.approx(stats.chi2.sf(7.0, df))


@pytest.mark.parametrize("alpha", [0.2, 0.05, 0.001])
def test_laplace_noise_alone_gives_the_laplace_quantile(alpha):
    quantile = stats.laplace.isf(alpha / 2, scale=0.5**0.5)
    assert Null(1, "laplace", 0, 0, 1).threshold(alpha) == pytest.approx(quantile**2, rel=0.01)


@pytest.mark.parametrize(("df", "noise", "sampling_sd"), [(1, 0.2, 0.3), (3, 4, 1), (10, 1, 0.25)])
def test_the_level_holds_when_the_variance_is_noisy(df, noise, sampling_sd):
    rng, runs = np.random.default_rng(0), 200_000
    scores = rng.normal(size=(runs, df)) + rng.laplace(0, (noise / 2) ** 0.5, (runs, df))
    measured = 1 + rng.laplace(0, sampling_sd * 0.5**0.5, runs)
    grid = np.linspace(0, measured.max(), 80)
    nulls = [Null(df, "laplace", value, sampling_sd, noise) for value in grid]
    limits = np.interp(measured, grid, [null.threshold(0.05) * null.variance for null in nulls])
    assert 0.03 < np.mean((scores**2).sum(axis=1) > limits) < 0.053
