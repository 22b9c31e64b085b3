"""Thresholds hold their level when the statistic's null law is known."""

import numpy as np
import pytest
from scipy import stats

from dpsurv_gateway.estimation.exact_cox import score_verdict
from dpsurv_gateway.estimation.exact_null import (
    DRAWS,
    draw_nonnegative,
    likelihood_ratio_verdict,
    simulated_verdict,
)
from dpsurv_gateway.privacy import Noise

LAWS = {"laplace": stats.laplace, "gaussian": stats.norm}
each_noise = pytest.mark.parametrize("kind", LAWS)


@each_noise
@pytest.mark.parametrize("scale", [1e-3, 0.3, 1, 2, 50])
@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.2])
def test_the_likelihood_ratio_threshold_is_the_least_that_is_always_valid(kind, scale, alpha):
    noise = Noise(kind, scale)
    threshold = likelihood_ratio_verdict(0, noise, alpha).threshold
    heights = np.linspace(0, 8, 80_001)
    worst = np.max(np.exp(-heights) * LAWS[kind].sf(threshold - heights, scale=scale))
    assert worst == pytest.approx(alpha, rel=1e-3)
    assert likelihood_ratio_verdict(threshold, noise, alpha).p_value == pytest.approx(alpha)


@each_noise
def test_likelihood_ratio_p_values_fall_from_one_to_zero(kind):
    p = [likelihood_ratio_verdict(x, Noise(kind, 3), 0.05).p_value for x in (-1e9, -2, 0, 9, 1e9)]
    assert p == sorted(p, reverse=True)
    assert (p[0], p[-1]) == (1, 0)


@pytest.mark.parametrize("alpha", [0.001, 0.0333, 0.05, 0.2])
def test_the_threshold_and_the_p_value_agree(alpha):
    null = np.arange(DRAWS, dtype=float)
    for statistic in np.arange(DRAWS - 410, DRAWS + 1, 0.5):
        threshold, p_value = simulated_verdict(statistic, null, alpha)
        assert (statistic > threshold) == (p_value <= alpha)


@each_noise
@pytest.mark.parametrize("noisy", [-3.0, 0.5, 40.0])
def test_draws_of_a_nonnegative_quantity_follow_the_truncated_noise(kind, noisy):
    law = LAWS[kind](noisy, 2)
    draws = draw_nonnegative(noisy, Noise(kind, 2), np.random.default_rng(0))
    assert stats.kstest(draws, lambda x: 1 - law.sf(x) / law.sf(0)).pvalue > 1e-6


def test_without_noise_the_score_threshold_is_that_of_one_direction():
    none = Noise("laplace", 1e-9)
    thresholds = [score_verdict(norm, none, 100, none, 5, 0.05)[0] for norm in range(50)]
    assert np.mean(thresholds) == pytest.approx(10 * stats.norm.isf(0.025), rel=0.015)


@each_noise
@pytest.mark.parametrize("spread", [(1, 0, 0), (0.7, 0.2, 0.1), (1 / 3,) * 3])
@pytest.mark.parametrize(("trace", "trace_scale"), [(4, 1), (30, 10), (1200, 300)])
def test_the_score_threshold_allows_for_both_noises(kind, spread, trace, trace_scale):
    """The level is least safe when the trace is three to five times its noise."""
    rng, law, runs = np.random.default_rng(0), LAWS[kind], 100_000
    knots = trace + trace_scale * np.linspace(-8, 8, 100)
    noises = Noise(kind, 1), Noise(kind, trace_scale)
    thresholds = [score_verdict(rng.random(), noises[0], t, noises[1], 3, 0.05)[0] for t in knots]
    norms = np.sqrt(trace * rng.chisquare(1, (runs, 3)) @ spread) + law.rvs(
        0, 1, runs, random_state=rng
    )
    traces = law.rvs(trace, trace_scale, runs, random_state=rng)
    level = np.mean(norms > np.interp(traces, knots, thresholds))
    assert level < 0.054
    assert level > 0.04 or spread[0] < 1
