"""Rounds draw the noise they state, and cannot spend more than the price."""

import numpy as np
import pytest
from opendp.mod import OpenDPException
from scipy import stats

from dpsurv_gateway import constructors as dp

SCHEMA = dp.Schema(max_people=10, horizon=1)
SPACE = dp.cohort_space(SCHEMA)
COHORT = dp.Cohort(dp.People.from_arrays(SCHEMA, np.full(7, 0.5), np.ones(7)))
each_noise = pytest.mark.parametrize("kind", ["laplace", "gaussian"])


def count(size=1, bound=1.0):
    return dp.Summand(lambda people: [dp.Block(np.ones((1, len(people))))], (size,), bound)


def run(privacy, drive):
    return dp.make_rounds(*SPACE, privacy, drive)(COHORT)


def fits(draws, kind, scale):
    """Wrong about the right scale once in 1e9 runs; 30% off, it is 7 standard errors past that."""
    if kind == "laplace":
        law, total = stats.gamma(len(draws)), np.abs(draws / scale).sum()
    else:
        law, total = stats.chi2(len(draws)), np.square(draws / scale).sum()
    return law.ppf(5e-10) < total < law.isf(5e-10)


def assert_noise(draws, kind, scale):
    assert fits(draws, kind, scale)
    assert not fits(draws, kind, scale * 1.3)
    assert not fits(draws, kind, scale * 0.7)
    assert stats.kstest(draws / scale, "laplace" if kind == "laplace" else "norm").pvalue > 1e-9


@pytest.mark.parametrize(("kind", "scale"), [("laplace", 3 / 0.125), ("gaussian", 3 / 0.25**0.5)])
def test_a_sum_has_the_noise_that_its_share_buys(kind, scale):
    noisy = run(dp.Privacy(kind, 0.5), lambda rounds: rounds.sum(count(4001, bound=3), 0.25))
    assert noisy.noise.scale == pytest.approx(scale)
    assert_noise(noisy.blocks[0][1:], kind, scale)


@pytest.mark.parametrize(("kind", "scale"), [("laplace", 30 / 2), ("gaussian", (50 / 4) ** 0.5)])
def test_a_float_statistic_has_the_noise_that_its_share_buys(kind, scale):
    privacy = dp.Privacy(kind, 4)
    tree = dp.make_hazard_tree(*SPACE, np.arange(1, 1025) / 1024, [1], privacy.norm)
    halves = run(privacy, lambda rounds: [rounds.release(tree, 0.5) for _ in range(2)])
    assert halves[0].noise.scale == pytest.approx(scale)
    assert_noise(np.concatenate([half.values - tree(COHORT) for half in halves]), kind, scale)


@each_noise
def test_a_sum_comes_back_in_its_own_units(kind):
    noisy = run(dp.Privacy(kind, 1e9), lambda rounds: rounds.sum(count(2, bound=5), 1))
    assert noisy.blocks[0] == pytest.approx([7, 0], abs=0.01)


@each_noise
@pytest.mark.parametrize("amount", [1e-4, 0.1, 0.02436, 1 / 3, 1e6])
def test_shares_that_add_to_one_all_run_at_the_price(kind, amount):
    def drive(rounds):
        for share in (0.1, 0.2, 1 / 7, 0.3):
            rounds.sum(count(), share)
        rounds.sum(count(), rounds.remaining)
        return rounds.remaining

    measurement = dp.make_rounds(*SPACE, dp.Privacy(kind, amount), drive)
    assert measurement.map(1) == amount
    assert measurement(COHORT) == 0


@each_noise
@pytest.mark.parametrize("shares", [(1 + 1e-9,), (0.5, 0.5, 1e-9), (0.6, 0.6)])
def test_the_filter_refuses_an_overspend(kind, shares):
    answered = []
    with pytest.raises(OpenDPException, match=r"(?i)budget|exhausted|exceed"):
        run(dp.Privacy(kind, 1), lambda r: answered.extend(r.sum(count(), s) for s in shares))
    assert len(answered) == len(shares) - 1


@each_noise
@pytest.mark.parametrize("share", [0, -0.5, float("nan"), float("inf")])
def test_a_meaningless_share_releases_nothing(kind, share):
    with pytest.raises(OpenDPException):
        run(dp.Privacy(kind, 1), lambda rounds: rounds.sum(count(), share))


@pytest.mark.parametrize(("kind", "norm"), [("laplace", 2), ("gaussian", 1)])
def test_a_statistic_in_the_wrong_norm_is_refused(kind, norm):
    with pytest.raises(OpenDPException):
        run(dp.Privacy(kind, 1), lambda r: r.release(dp.make_bounded_sum(*SPACE, count(), norm), 1))


def test_the_price_is_not_claimed_for_two_people():
    with pytest.raises(OpenDPException):
        dp.make_rounds(*SPACE, dp.Privacy("laplace", 1), lambda rounds: 0).map(2)
